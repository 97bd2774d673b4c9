#include "lowering/passes/autocast.h"

#include <algorithm>
#include <array>

namespace aotc::lowering {
namespace {

/// These narrow every operand, even if some are narrow already.
bool isProduct(const Node& node) {
  constexpr std::array kProducts = {
      "aten.addbmm.",   "aten.addmm.", "aten.addmv.",        "aten.baddbmm.",
      "aten.bmm.",      "aten.conv",   "aten._convolution.", "aten.einsum.",
      "aten.linear.",   "aten.lstm",   "aten.gru",           "aten.matmul.",
      "aten.mm.",       "aten.mv.",    "aten.prelu.",        "aten.scaled_dot_product_attention.",
      "aten.tensordot."};
  return std::ranges::any_of(kProducts,
                             [&](const char* start) { return node.op().starts_with(start); });
}

bool namesDType(const Node& node) {
  bool names = false;
  forEachLeaf(node.aten().args,
              [&](const Arg& arg) { names = names || arg.getIf<DType>() != nullptr; });
  return names;
}

bool hasOperandOf(const Graph& graph, const Node& node, DType dtype) {
  bool has = false;
  forEachOperand(node, [&](Value value) { has = has || graph[value].dtype == dtype; });
  return has;
}

/// Whether it has made float32 of half precision, as promotion would not have.
bool showsWidening(const Graph& graph, const Node& node) {
  if (!node.op().starts_with("aten.") || graph[node.results[0]].dtype != DType::F32) return false;
  if (!hasOperandOf(graph, node, DType::BF16) && !hasOperandOf(graph, node, DType::F16)) {
    return false;
  }
  // Of those that autocast widens, these otherwise take operands of one dtype.
  constexpr std::array kUnmixed = {"aten.binary_cross_entropy.",
                                   "aten.cdist.",
                                   "aten.cross_entropy_loss.",
                                   "aten.grid_sampler",
                                   "aten.multi_margin_loss.",
                                   "aten.nll_loss",
                                   "aten.quantile.",
                                   "aten.nanquantile."};
  return !hasOperandOf(graph, node, DType::F32) ||
         std::ranges::any_of(kUnmixed,
                             [&](const char* start) { return node.op().starts_with(start); });
}

bool showsAutocast(const Graph& graph, const Block& block) {
  return std::ranges::any_of(block.nodes, [&](Node node) {
    bool shows = false;
    if (node.op() != "higher_order.wrap_with_autocast") {
      forEachBlock(node, [&](const Block& inner) { shows = shows || showsAutocast(graph, inner); });
    }
    if (!node.is<ir::AtenCall>() || node.results.empty() || namesDType(node)) return shows;
    if (!isProduct(node)) return shows || showsWidening(graph, node);
    // A mask may be float32 in any case.
    std::erase_if(node.aten().args,
                  [](const ir::NamedArg& arg) { return arg.name == "attn_mask"; });
    return isHalf(graph[node.results[0]].dtype) && hasOperandOf(graph, node, DType::F32);
  });
}

}  // namespace

bool wasTracedUnderAutocast(const Graph& graph) { return showsAutocast(graph, graph.body); }

std::optional<DType> autocastType(const Graph& graph, const Node& node) {
  if (node.results.empty() || !isFloat(graph[node.results[0]].dtype)) return std::nullopt;
  const DType result = graph[node.results[0]].dtype;
  if (isProduct(node)) return result;
  if (namesDType(node)) return std::nullopt;
  // An operator of ATen that gives float32 has widened the rest, by autocast or by promotion. Only
  // those that write to several operands have not.
  const bool widens = result == DType::F32 && node.op().starts_with("aten.") &&
                      !node.op().starts_with("aten._foreach") &&
                      node.aten().find("running_mean") == nullptr;
  // For any other, a result of a dtype that came from nowhere shows a conversion.
  return widens || !hasOperandOf(graph, node, result) ? std::optional(result) : std::nullopt;
}

}  // namespace aotc::lowering
