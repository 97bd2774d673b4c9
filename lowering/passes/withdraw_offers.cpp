#include <algorithm>

#include "lowering/offers.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {

void withdrawOffers(Graph& graph, const Backend& backend) {
  std::vector<Node>& nodes = graph.body.nodes;
  // What follows from the weights alone is prepared ahead, on the CPU, and may feed another offer.
  for (size_t before = 0; before != nodes.size() && std::ranges::any_of(nodes, isOffer);) {
    before = nodes.size();
    const std::vector<bool> constant = findConstants(graph);
    nodes = withoutOffers(graph, std::move(nodes), [&](const Node& node) {
      return !backend.limits().hasFourierLibrary || constant[operandsOf(node).at(0).id];
    });
  }
}

}  // namespace aotc::lowering
