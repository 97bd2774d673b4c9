#include "exporter/pt2/reader.h"

#include <gmock/gmock.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <sstream>

#include "ir/text.h"
#include "ir/verify.h"
#include "tests/exporter/archives.h"

namespace aotc::exporter {
namespace {

using ir::Sym;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

Program read(const std::string& name, const std::string& version = "2.16.0") {
  Program program = readArchive(fixture(name, version));
  ir::verify(program.graph);
  const std::string text = ir::print(ir::parse(ir::print(program.graph)));
  EXPECT_EQ(ir::print(ir::parse(text)), text);
  return program;
}

ir::Value inputOf(const Program& program, size_t position) {
  return program.graph.body.parameters.at(position);
}

std::vector<std::string> namesOf(const std::vector<Leaf>& leaves) {
  std::vector<std::string> names;
  names.reserve(leaves.size());
  for (const Leaf& leaf : leaves) {
    names.push_back(leaf.constant ? leaf.name + "=" + *leaf.constant : leaf.name);
  }
  return names;
}

std::vector<ir::Node> nodesOf(const Program& program, std::string_view op) {
  std::vector<ir::Node> nodes = program.graph.body.nodes;
  std::erase_if(nodes, [&](const ir::Node& node) { return node.op() != op; });
  return nodes;
}

/// The value of `x` where the symbols are those of `values`.
std::optional<int64_t> valueAt(const Sym& x, const std::vector<std::pair<Sym, int64_t>>& values) {
  return x
      .rewrite([&](const ir::Atom& atom) -> std::optional<Sym> {
        for (const auto& [symbol, value] : values) {
          if (symbol.atom()->name == atom.name) return value;
        }
        return std::nullopt;
      })
      .constant();
}

float firstElement(const Program& program, size_t input) {
  const ir::Value value = inputOf(program, input);
  const auto* storage = reinterpret_cast<const float*>(program.weights.at(value).storage);
  return storage[program.graph[value].traced->offset.hint()];
}

class EveryRelease : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Reader, EveryRelease,
                         testing::Values("2.7.1", "2.8.0", "2.9.1", "2.10.0", "2.13.0", "2.14.1",
                                         "2.16.0"));

TEST_P(EveryRelease, ReadsNodesSizesAndLocations) {
  const Program program = read("mlp", GetParam());
  const ir::Graph& graph = program.graph;
  EXPECT_THAT(program.torchVersion, testing::StartsWith(GetParam()));
  EXPECT_THAT(ir::print(graph), ContainsRegex("symbol s[0-9]+ min 0 max 64 hint 3\n"
                                              "parameter %p_fc1_weight: f32\\[16, 8\\] "
                                              "strides\\[8, 1\\] as \"fc1.weight\""));
  ASSERT_EQ(graph.body.nodes.size(), 3);
  EXPECT_EQ(graph.body.nodes[0].op(), "aten.linear.default");
  const ir::Location& location = graph.locations.at(graph.body.nodes[2].location);
  EXPECT_EQ(location.node, "linear_1");
  EXPECT_EQ(location.modulePath, "fc2");
  EXPECT_THAT(location.summary(), HasSubstr(": return self.fc2("));
  EXPECT_EQ(program.weights.size(), 4);
}

TEST_P(EveryRelease, TiedWeightsAreReadThroughOneValue) {
  const Program program = read("tied", GetParam());
  EXPECT_EQ(program.weights.at(inputOf(program, 0)).storage,
            program.weights.at(inputOf(program, 1)).storage);
  EXPECT_EQ(nodesOf(program, "aten.linear.default").at(0).aten().arg("weight").get<ir::Value>(),
            inputOf(program, 0));
  EXPECT_EQ(program.graph.inputs.at(2).role, ir::Role::Buffer);
  EXPECT_THAT(namesOf(program.signature.inputs), ElementsAre("ids", "scale", "shift"));
  EXPECT_THAT(namesOf(program.signature.outputs), ElementsAre("output_0", "output_1"));
}

TEST_P(EveryRelease, ReadsSampleInputs) {
  const std::vector<StoredTensor> samples = readSampleInputs(fixture("tied", GetParam()));
  ASSERT_EQ(samples.size(), 3);
  EXPECT_EQ(samples[0].dtype, ir::DType::I64);
  EXPECT_THAT(samples[0].shape, ElementsAre(2, 3));
  const std::string saved =
      unzipped(fixture("tied", GetParam()).replace_extension(".inputs.npz")).at("scale.npy");
  EXPECT_TRUE(saved.ends_with(samples[1].storage.text()));
}

TEST_P(EveryRelease, NeedsNoGuardsForOneNamedSize) {
  std::ostringstream log;
  const auto original = spdlog::default_logger();
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(
      "test", std::make_shared<spdlog::sinks::ostream_sink_st>(log)));
  const Program program = readArchive(fixture("mlp", GetParam()));
  spdlog::set_default_logger(original);
  EXPECT_FALSE(program.lacksGuards);
  EXPECT_EQ(log.str(), "");
}

TEST(Reader, PickledWeightsEqualRawOnes) {
  const Program raw = read("mlp", "2.9.1");
  for (const char* version : {"2.7.1", "2.8.0"}) {
    const Program pickled = read("mlp", version);
    for (size_t i = 0; i < 4; ++i) EXPECT_EQ(firstElement(pickled, i), firstElement(raw, i));
  }
}

TEST(Reader, WeightsKeepTheirViewsAndRoles) {
  const Program program = read("views");
  EXPECT_THAT(ir::print(program.graph),
              HasSubstr(R"(f32[2, 3] strides[1, 2] offset[6] as "high")"));
  EXPECT_EQ(firstElement(program, 1), 6);
  EXPECT_EQ(firstElement(program, 2), 2);
  EXPECT_EQ(program.graph.inputs.at(2).role, ir::Role::Constant);
  EXPECT_EQ(program.graph[inputOf(program, 3)].dtype, ir::DType::BF16);
}

TEST(Reader, ReadsArchivesThatWereZippedAgain) {
  for (const bool deflate : {false, true}) {
    const Program program = readArchive(TemporaryFile(unzipped(fixture("views")), deflate).path());
    for (const auto& [value, weight] : program.weights) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(weight.storage) % sizeof(float), 0);
    }
    EXPECT_EQ(firstElement(program, 1), 6);
  }
}

TEST(Reader, NamesLeavesByTheirPaths) {
  const Program program = read("structured");
  EXPECT_THAT(namesOf(program.signature.inputs),
              ElementsAre("features.user", "features.items.0", "mode=\"eval\"", "pair.first",
                          "pair.second", "rest_0", "gain=2.0", "bias"));
  EXPECT_THAT(namesOf(program.signature.outputs),
              ElementsAre("0.scores.best", "0.scores.rest", "=null", "output_2"));
  EXPECT_EQ(program.graph.inputs.size(), 6);
  EXPECT_EQ(readSampleInputs(fixture("structured")).size(), 6);
}

TEST(Reader, GuardsBecomeLeadingAssertions) {
  const Program program = read("guarded");
  const std::vector<ir::Node>& nodes = program.graph.body.nodes;
  EXPECT_EQ(nodes.at(0).as<ir::prim::Assert>().message, "batch.x.size(0) % 4 == 0");
  const ir::Shape& x = program.graph[inputOf(program, 0)].shape;
  const Sym rest = program.graph[inputOf(program, 1)].shape[0];
  const auto holds = [&](size_t guard, int64_t rows, int64_t columns, int64_t others) {
    return valueAt(nodes.at(guard).as<ir::prim::Assert>().condition,
                   {{x[0], rows}, {x[1], columns}, {rest, others}});
  };
  EXPECT_EQ(holds(0, 12, 1, 1), 1);
  EXPECT_EQ(holds(0, 13, 1, 1), 0);
  EXPECT_EQ(holds(1, 4, 4, 7), 1);
  EXPECT_EQ(holds(1, 4, 4, 6), 0);
}

TEST(Reader, SizeArithmeticLeavesNoNodes) {
  const Program program = read("sizes");
  const Sym odd = program.graph[inputOf(program, 0)].shape[0];
  const Sym n = program.graph.inputs.at(1).scalar.value();
  EXPECT_EQ(odd.hint(), 9);
  EXPECT_EQ(odd.bounds().max, 101);
  EXPECT_EQ(nodesOf(program, "aten.mul.Tensor").at(0).aten().arg("other").get<Sym>(), n);
  EXPECT_EQ(nodesOf(program, "aten.scalar_tensor.default").at(0).aten().arg("s").get<Sym>(),
            odd - n);
  EXPECT_TRUE(nodesOf(program, "aten.sym_size.int").empty());
  EXPECT_TRUE(program.signature.inputs.at(1).isScalar);
  EXPECT_TRUE(program.signature.outputs.at(2).isScalar);
}

TEST(Reader, DataDependentSymbolsKeepTheirChecks) {
  const Program program = read("data_dependent");
  const std::vector<ir::Node> items = nodesOf(program, "aten.item.default");
  ASSERT_EQ(items.size(), 4);
  const Sym count = items[0].binds.at(0);
  EXPECT_EQ(count.bounds().min, ir::Interval::kLowest);
  EXPECT_EQ(nodesOf(program, "aten._assert_scalar.default")[0]
                .aten()
                .arg("self")
                .get<ir::SymBool>()
                .condition,
            ir::lessEqual(3, count));
  // Tracing replaced this item by the size that it was asserted to equal.
  EXPECT_EQ(nodesOf(program, "prim.assert").at(0).as<ir::prim::Assert>().condition,
            ir::equal(items[1].binds.at(0), program.graph[inputOf(program, 0)].shape[0]));
  EXPECT_EQ(items[2].binds.at(0).bounds().max, 1);
  EXPECT_EQ(nodesOf(program, "aten.mul.Tensor").at(0).aten().arg("other").get<ir::SymFloat>().bits,
            items[3].binds.at(0));
  EXPECT_EQ(nodesOf(program, "aten.nonzero.default").at(0).binds.at(0).bounds().min, 0);
}

TEST(Reader, SubgraphsBecomeBlocksWithoutScalarParameters) {
  const Program program = read("branches");
  const ir::Node cond = nodesOf(program, "higher_order.cond").at(0);
  const ir::Block& taken = *cond.aten().args.at(1).value.get<std::shared_ptr<const ir::Block>>();
  const Sym n = program.graph[inputOf(program, 0)].shape[0];
  EXPECT_EQ(taken.parameters.size(), 1);
  EXPECT_EQ(taken.nodes.at(0).aten().arg("other").get<Sym>(), n);
  EXPECT_EQ(cond.aten().args.at(3).value.get<ir::Arg::List>().at(1).get<Sym>(), n);
}

TEST(Reader, TheTensorsWithinASubclassAreWeights) {
  const Program program = read("subclass");
  std::vector<std::string> names;
  for (const ir::Input& input : program.graph.inputs) names.push_back(input.name);
  EXPECT_THAT(names, ElementsAre("weight.a", "weight.b", "x"));
}

TEST(Reader, MutationOutputsBecomeUpdates) {
  EXPECT_THAT(ir::print(read("writes").graph),
              HasSubstr("update %b_calls = %add\nupdate %x = %mul\nreturn %add_1\n"));
}

TEST(Reader, ASlicedExampleLeavesNoSymbolWithoutAValue) {
  const Program program = read("sliced_example");
  const ir::Tensor& x = program.graph[inputOf(program, 1)];
  EXPECT_EQ(x.traced->strides, (ir::Shape{x.shape[1] + 4, 1}));
  EXPECT_TRUE(nodesOf(program, "prim.assert").empty());
}

}  // namespace
}  // namespace aotc::exporter
