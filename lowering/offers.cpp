#include "lowering/offers.h"

#include "ir/fields.h"
#include "lowering/foreign/call.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering {
namespace {

constexpr std::string_view kSchema =
    "aotc::offer_fourier(Tensor input, SymInt[] lengths, bool real, bool inverse) -> "
    "(Tensor, bool)";

foreign::View rowMajorView(DType dtype, const Shape& shape) {
  return {dtype, shape, denseStrides(shape, rowMajor(shape.size()))};
}

}  // namespace

FourierOffer FourierOffer::of(const Node& node) {
  const Arg::List& arguments = node.as<foreign::Call>().arguments;
  FourierOffer work;
  ir::decode(arguments.at(1), "lengths", work.lengths);
  ir::decode(arguments.at(2), "real", work.isReal);
  ir::decode(arguments.at(3), "inverse", work.isInverse);
  return work;
}

Tensor offer(const FourierOffer& work, const Tensor& input, const Shape& shape,
             const std::function<Tensor()>& fallback) {
  Builder& builder = *input.builder;
  Graph& graph = builder.graph();
  const Sym isTaken = Sym::symbol(fmt::format("taken{}", graph.tensors.size()), {0, 1}, 1);
  const foreign::Call call{
      .schema = std::string(kSchema),
      .layout = foreign::Layout::Contiguous,
      .arguments = {foreign::tensorArg(), ir::encode(work.lengths), ir::encode(work.isReal),
                    ir::encode(work.isInverse)},
      .operands = {{rowMajorView(input.dtype, input.shape), false, input(indexOver(input.shape))}},
      .results = {{rowMajorView(input.dtype, shape)},
                  {{.dtype = DType::Bool}, foreign::Result::Kind::Number, isTaken}}};
  const Value theirs = builder.emit(call, input.dtype, shape).value;
  graph[theirs].order = rowMajor(shape.size());
  builder.append({prim::If{isTaken}});
  builder.append({prim::Else{.values = {theirs}}});
  const Tensor ours = fallback();
  return builder.emit(prim::EndIf{.values = {ours.value}}, input.dtype, shape);
}

bool isOffer(const Node& node) {
  const auto* call = node.getIf<foreign::Call>();
  return call != nullptr && call->schema == kSchema;
}

std::vector<Node> withoutOffers(const Graph& graph, std::vector<Node> nodes,
                                const std::function<bool(const Node&)>& chosen) {
  std::vector<Node> kept;
  // For each open branch, whether it is the fallback of an offer that is gone.
  std::vector<bool> isBare;
  for (size_t at = 0; at < nodes.size(); ++at) {
    Node& node = nodes[at];
    if (isOffer(node) && chosen(node)) {
      while (!nodes.at(at).is<prim::Else>()) ++at;
      isBare.push_back(true);
      continue;
    }
    if (node.is<prim::If>()) isBare.push_back(false);
    if (const auto* end = node.getIf<prim::EndIf>()) {
      if (isBare.back()) {
        const Index index = indexOver(graph[node.results[0]].shape);
        node = computeNode(node.results[0], loadOf(graph, end->values[0], index), node.location);
      }
      isBare.pop_back();
    }
    kept.push_back(std::move(node));
  }
  return kept;
}

}  // namespace aotc::lowering
