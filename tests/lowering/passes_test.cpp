// Each pass alone, as text in and text out. The file passes/NAME.ir has the cases of the pass NAME:
//
//   === what the case shows [cuda bfloat16]
//   the graph
//   --- becomes
//   the graph after the pass, and after what it left dead is removed
//
// `--- stays` in place of the last two says that the pass leaves the graph alone. The words in
// brackets are options: cuda, tf32, bfloat16, int8 and int4.
#include "lowering/passes/passes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "ir/text.h"
#include "ir/verify.h"
#include "lowering/indexing.h"
#include "lowering/pipeline.h"
#include "lowering/quantize/calibration.h"

namespace aotc::lowering {
namespace {

struct Case {
  std::string title;
  std::string before;
  std::string after;
  bool stays = false;
};

std::vector<Case> casesOf(std::string pass) {
  std::ranges::replace(pass, '-', '_');
  std::ifstream file(AOTC_PASS_CASES "/" + pass + ".ir");
  std::vector<Case> cases;
  std::string preamble;
  std::string* text = &preamble;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("=== ")) {
      text = &cases.emplace_back(Case{line}).before;
    } else if (line == "--- becomes" || line == "--- stays") {
      cases.at(cases.size() - 1).stays = line == "--- stays";
      text = &cases.back().after;
    } else {
      *text += line + '\n';
    }
  }
  return cases;
}

Options optionsOf(const Case& given) {
  const std::string words = given.title.substr(std::min(given.title.find('['), given.title.size()));
  const auto has = [&](const char* word) { return words.find(word) != std::string::npos; };
  Options options;
  if (has("cuda")) options.device = Device::Cuda;
  if (has("tf32")) options.precision = Precision::Tf32;
  if (has("bfloat16")) options.precision = Precision::BFloat16;
  if (has("int8")) options.scheme = Scheme::Int8;
  if (has("int4")) options.scheme = Scheme::Int4Weights;
  if (has("fp8")) options.scheme = Scheme::Float8;
  if (has("observe")) {
    options.calibration =
        std::make_shared<Calibration>(Calibration{.purpose = Calibration::Purpose::Observe});
  }
  return options;
}

std::vector<Pass> allPasses(const Options& options) {
  return concat(concat({{"simplify", simplify}}, passesToPrimitives()),
                concat(passesToLayers(options), passesToKernels(options)));
}

std::set<std::string> passNames() {
  std::set<std::string> names;
  for (const Pass& pass : allPasses({})) names.emplace(pass.name);
  return names;
}

class EachPass : public testing::TestWithParam<std::string> {};

TEST_P(EachPass, HasACaseThatItChangesAndOneThatItLeaves) {
  const std::vector<Case> cases = casesOf(GetParam());
  EXPECT_GT(std::ranges::count(cases, false, &Case::stays), 0);
  EXPECT_GT(std::ranges::count(cases, true, &Case::stays), 0);
}

TEST_P(EachPass, GivesWhatItsCasesExpect) {
  for (const Case& given : casesOf(GetParam())) {
    SCOPED_TRACE(given.title);
    Graph graph = ir::parse(given.before);
    verify(graph);
    const std::string before = print(graph);
    const std::vector<Pass> passes = allPasses(optionsOf(given));
    std::ranges::find(passes, GetParam(), &Pass::name)->run(graph);
    const std::string after = print(graph);
    EXPECT_EQ(after == before, given.stays);
    EXPECT_TRUE(after == (given.stays ? before : print(ir::parse(given.after)))) << "It gave:\n"
                                                                                 << after;
  }
}

INSTANTIATE_TEST_SUITE_P(Passes, EachPass, testing::ValuesIn(passNames()), [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace
}  // namespace aotc::lowering
