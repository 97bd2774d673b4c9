#include "lowering/inlining.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "lowering/foreign/call.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

int divisionDepth(const Sym& index) {
  int deepest = 0;
  for (const ir::Term& term : index.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == ir::AtomKind::Variable) continue;
      for (const Sym& operand : atom->operands) {
        if (operand.variables().empty()) continue;
        // A chain of divisions that only peels digits off one number does not compound.
        const bool compounds = atom->kind == ir::AtomKind::FloorDiv && operand.atom() == nullptr;
        deepest = std::max(deepest, divisionDepth(operand) + (compounds ? 1 : 0));
      }
    }
  }
  return deepest;
}

/// Whether computing an element costs about as little as loading it. Views and conversions do, and
/// so do short formulas of the index.
bool isFree(const Expr& body) {
  if (body->op == Op::Cast) return isFree(body->operands[0]);
  if (lowering::divisionDepth(body) >= kDeepestDivision) return false;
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

int sizeOf(const Expr& expr) {
  int size = 0;
  visit(expr, [&](const Expr&) { ++size; });
  return size;
}

int divisionDepth(const Expr& expr) {
  int deepest = 0;
  visit(expr, [&](const Expr& x) {
    for (const Sym& index : x->indices) deepest = std::max(deepest, divisionDepth(index));
  });
  return deepest;
}

void inlineInto(const Graph& graph, Node& node, const std::function<const Expr*(Value)>& bodyOf) {
  const Value base = node.op == prim::kScatter ? node.arg("base").get<Value>() : Value{};
  const Arg* target = node.find("target");
  forEachLeaf(node, [&](Arg& arg) {
    const Expr* expr = arg.getIf<Expr>();
    if (expr == nullptr) return;
    const Value kept = &arg == target ? base : Value{};
    arg.content = rewrite(*expr, {.replace = [&](const Expr& x) -> std::optional<Expr> {
      const Expr* body = x->op == Op::Load && x->source != kept ? bodyOf(x->source) : nullptr;
      if (body == nullptr) return std::nullopt;
      return at(*body, graph[x->source].shape, x->indices);
    }});
  });
}

void inlineViews(Graph& graph) {
  std::unordered_map<int, const Node*> free;
  for (Node& node : graph.body.nodes) {
    // A product's left operand has to stay a load, of a layout that is yet to be chosen.
    if (node.op == prim::kGemm) continue;
    if (node.op == prim::kCompute && bodyOf(node)->op == Op::Load)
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
    if (node.op == prim::kCompute && graph[node.results[0]].order.empty() && isFree(bodyOf(node))) {
      free.emplace(node.results[0].id, &node);
    }
  }
}

}  // namespace aotc::lowering
