#include <set>
#include <unordered_map>

#include "lowering/foreign/call.h"
#include "lowering/inlining.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"
#include "lowering/quantize/codes.h"

namespace aotc::lowering {
namespace {

/// Whether computing an element costs about as little as loading it. Views and conversions do, and
/// so do short formulas of the index.
bool isFree(const Expr& body) {
  if (body->op == Op::Cast) return isFree(body->operands[0]);
  if (divisionDepth(body) >= kDeepestDivision) return false;
  if (body->op == Op::Load) return true;
  constexpr int kLongestFormula = 8;
  bool plain = true;
  visit(body, [&](const Expr& x) {
    plain =
        plain && x->op != Op::Load && x->op < Op::Reduce && (x->op < Op::Exp || x->op > Op::Cos);
  });
  return plain && sizeOf(body) <= kLongestFormula;
}

}  // namespace

void inlineViews(Graph& graph) {
  std::unordered_map<int, const Node*> free;
  for (Node& node : graph.body.nodes) {
    if (node.is<prim::Compute>() && bodyOf(node)->op == Op::Load)
      noteIfReshape(graph, node.results[0], bodyOf(node)->source, bodyOf(node)->indices);
    std::set<Value> inlined;
    inlineInto(graph, node, [&](Value value) -> const Expr* {
      const auto found = free.find(value.id);
      if (found == free.end()) return nullptr;
      if (inlined.insert(value).second) mergeOrigins(node, originsOf(*found->second));
      return &bodyOf(*found->second);
    });
    // What is read from a tensor before a call writes to it is stored, so that the call need not
    // keep the old contents.
    for (const Node& fill : foreign::fillsOf(node)) {
      if (bodyOf(fill)->op != Op::Load) continue;
      std::erase_if(free, [written = bodyOf(fill)->source](const auto& entry) {
        const std::vector<Expr> loads = findAll(bodyOf(*entry.second), Op::Load);
        return !loads.empty() && loads[0]->source == written;
      });
    }
    if (node.is<prim::Compute>() && graph[node.results[0]].order.empty() &&
        (isFree(bodyOf(node)) || dequantizes(graph, node))) {
      free.emplace(node.results[0].id, &node);
    }
  }
}

}  // namespace aotc::lowering
