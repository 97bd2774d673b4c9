#include "lowering/precision.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

namespace aotc::lowering {
namespace {

/// Whether the glob matches the module, or one that contains it.
bool covers(const std::string& glob, std::string path) {
  while (fnmatch(glob.c_str(), path.c_str(), 0) != 0) {
    const size_t dot = path.rfind('.');
    if (dot == std::string::npos) return false;
    path.resize(dot);
  }
  return true;
}

/// By value id, the name of the first weight that a constant is made from, if `counts` its role.
std::vector<std::string> findOrigins(const Graph& graph, const std::vector<bool>& constant,
                                     bool (*counts)(ir::Role)) {
  std::vector<std::string> origins(constant.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const int id = graph.body.parameters[i].id;
    if (constant[id] && counts(graph.inputs[i].role)) origins[id] = graph.inputs[i].name;
  }
  for (const Node& node : graph.body.nodes) {
    if (node.results.size() != 1 || !constant[node.results[0].id]) continue;
    std::string& origin = origins[node.results[0].id];
    forEachOperand(node, [&](Value operand) {
      if (origin.empty()) origin = origins[operand.id];
    });
  }
  return origins;
}

/// Whether the node multiplies floats by one matrix, made from a parameter.
bool isLinearLayer(const Graph& graph, const Node& node,
                   const std::vector<std::string>& parameters) {
  if (node.op != prim::kMatmul) return false;
  const Value rhs = node.arg("rhs").get<Value>();
  const Shape& shape = graph[rhs].shape;
  return !parameters[rhs.id].empty() && graph[rhs].dtype == DType::F32 && shape.size() == 2 &&
         shape[0].hint() > 1 && shape[1].hint() > 1;
}

}  // namespace

void refuseIdleGlobs(const std::vector<const Graph*>& graphs, const Options& options) {
  for (const std::string& glob : options.keepFloat32) {
    const auto isCovered = [&](const ir::Location& at) { return covers(glob, at.modulePath); };
    const auto isMatch = [&](const Graph* graph) {
      return std::ranges::any_of(graph->locations, isCovered);
    };
    if (std::ranges::any_of(graphs, isMatch)) continue;
    throw UserError(
        "--keep-float32 '{}' matches no module that the model runs\n"
        "  help: use the paths that named_modules() gives, such as 'encoder.layer.*.output'",
        glob);
  }
}

void choosePrecision(Graph& graph, const Options& options) {
  if (options.precision == Precision::Full && options.weightBits == 0) return;
  const std::vector<bool> constant = findConstants(graph);
  const std::vector<std::string> parameters =
      findOrigins(graph, constant, [](ir::Role role) { return role == ir::Role::Parameter; });
  for (Node& node : graph.body.nodes) {
    if (node.find("operands") == nullptr || isSet(node, "exact") || constant[node.results[0].id])
      continue;
    const std::string path = node.location < 0 ? "" : graph.locations[node.location].modulePath;
    const auto keeps = [&](const std::string& glob) { return covers(glob, path); };
    if (std::ranges::any_of(options.keepFloat32, keeps)) continue;
    if (options.weightBits != 0 && isLinearLayer(graph, node, parameters))
      node.set("bits", {Sym(options.weightBits)});
    if (options.precision == Precision::Full || operandType(node) != DType::F32) continue;
    if (options.precision == Precision::Tf32) {
      node.set("tf32", {true});
    } else {
      node.set("operands", {options.precision == Precision::Float16 ? DType::F16 : DType::BF16});
      node.set("rounds", {true});
    }
  }
}

OperandCaster::OperandCaster(Builder& builder)
    : builder_(builder),
      constant_(findConstants(builder.graph())),
      origins_(findOrigins(builder.graph(), constant_, [](ir::Role /*role*/) { return true; })) {}

std::string OperandCaster::describe(Value constant) const {
  const std::string& origin = origins_.at(constant.id);
  return origin.empty() ? "a constant" : "the weight '" + origin + "'";
}

Expr OperandCaster::operator()(const Node& product, Value tensor, const Index& index) const {
  const Expr wide = loadOf(builder_.graph(), tensor, index);
  const Expr narrow = cast(wide, operandType(product));
  if (!isSet(product, "rounds") || !isConstant(tensor) || wide.dtype() != DType::F32) return narrow;
  const Expr overflows = eq(abs(cast(narrow, DType::F32)), HUGE_VAL) & (abs(wide) < HUGE_VAL);
  return builder_.check(
      ~overflows, narrow,
      fmt::format("{} has a value that overflows {}; name its module with --keep-float32",
                  describe(tensor), narrow.dtype() == DType::F16 ? "float16" : "bfloat16"));
}

}  // namespace aotc::lowering
