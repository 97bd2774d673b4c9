// An input is read as sympy's text for each kind of scalar, and as a guard.
#include "exporter/pt2/guards.h"
#include "exporter/pt2/symbols.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

Json recordOf(std::string_view text) {
  return Json::parse(R"({"as_expr": {"hint": {"as_int": 9}, "expr_str": )" + Json::quote(text) +
                     "}}");
}

template <typename Action>
void allowingRefusal(const Action& action) {
  try {
    action();
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): a refusal is right.
  }
}

void readSizes(std::string_view text) {
  static const Json ranges = Json::parse(
      R"({"s0": {"min_val": 2, "max_val": 50}, "s1": {"min_val": 2, "max_val": null}})");
  Symbols symbols(ranges);
  ir::Shape shape;
  for (const char* name : {"Symbol('s0')", "Symbol('s1')"}) {
    symbols.declareInput(recordOf(name), Scalar::Kind::Int, true);
    shape.push_back(symbols.readInteger(recordOf(name)));
  }
  allowingRefusal([&] { symbols.declareInput(recordOf(text), Scalar::Kind::Int, true); });
  for (const auto kind : {Scalar::Kind::Int, Scalar::Kind::Bool, Scalar::Kind::Float}) {
    allowingRefusal([&] { symbols.read(recordOf(text), kind).value.str(); });
  }
  const Tree arguments{.children = {{.label = "x", .leaf = 0}, {.label = "n", .leaf = 1}}};
  const ir::Tensor x{
      .dtype = ir::DType::F32, .shape = shape, .traced = ir::Strided{{shape[1], 1}, 0}};
  allowingRefusal(
      [&] { readGuard(text, arguments, {{"x", x, {}}, {"n", {}, Scalar{.value = shape[0]}}}); });
}

}  // namespace
}  // namespace aotc::exporter

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  aotc::exporter::readSizes({data, size});
  return 0;
}
