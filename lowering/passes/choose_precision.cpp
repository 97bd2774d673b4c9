#include <fnmatch.h>

#include <algorithm>

#include "lowering/passes/passes.h"
#include "lowering/quantize.h"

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

/// Whether it multiplies floats by one matrix, made from a parameter.
bool isLinearLayer(const Graph& graph, const prim::Product& product,
                   const std::vector<std::string>& parameters) {
  const Value rhs = product.rhs.element->source;
  const Shape& shape = graph[rhs].shape;
  return !product.window && !parameters[rhs.id].empty() && graph[rhs].dtype == DType::F32 &&
         shape.size() == 2 && shape[0].hint() > 1 && shape[1].hint() > 1;
}

/// What the options make of an operand of this dtype.
DType narrowed(DType dtype, Precision precision) {
  if (dtype != DType::F32) return dtype;
  if (precision == Precision::Float16) return DType::F16;
  return precision == Precision::BFloat16 ? DType::BF16 : dtype;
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
      findWeightNames(graph, constant, [](ir::Role role) { return role == ir::Role::Parameter; });
  for (Node& node : graph.body.nodes) {
    if (!node.is<prim::Product, prim::Attention>() || constant[node.results[0].id]) continue;
    const std::string path = node.location < 0 ? "" : graph.locations[node.location].modulePath;
    const auto keeps = [&](const std::string& glob) { return covers(glob, path); };
    if (std::ranges::any_of(options.keepFloat32, keeps)) continue;
    if (auto* attention = node.getIf<prim::Attention>()) {
      attention->operands = narrowed(attention->operands, options.precision);
      continue;
    }
    auto& product = node.as<prim::Product>();
    if (product.rounding == prim::Product::Rounding::Forbidden) continue;
    if (options.weightBits != 0 && isLinearLayer(graph, product, parameters)) {
      product.rhs.quantization = {options.weightBits,
                                  options.weightBits == 4 ? Int4Packing::kGroup : 0};
    }
    product.tf32 = options.precision == Precision::Tf32 && product.rhs.dtype == DType::F32;
    for (prim::Product::Operand* operand : {&product.lhs, &product.rhs}) {
      const DType dtype = narrowed(operand->dtype, options.precision);
      operand->isRounded = std::exchange(operand->dtype, dtype) != dtype;
    }
  }
}

}  // namespace aotc::lowering
