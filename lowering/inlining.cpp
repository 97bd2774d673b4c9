#include "lowering/inlining.h"

#include <algorithm>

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
  const auto inlined = [&](const Expr& root, Value kept) {
    const auto isOffered = [&](Value source) {
      return source != kept && bodyOf(source) != nullptr;
    };
    if (!root->sources || std::ranges::none_of(*root->sources, isOffered)) return root;
    return rewrite(root, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                     const Expr* body =
                         x->op == Op::Load && x->source != kept ? bodyOf(x->source) : nullptr;
                     if (body == nullptr) return std::nullopt;
                     return at(*body, graph[x->source].shape, x->indices);
                   }});
  };
  if (auto* scatter = node.getIf<prim::Scatter>()) {
    scatter->target = inlined(scatter->target, scatter->base);
    scatter->value = inlined(scatter->value, {});
  } else {
    visitFields(node.prim, {.expr = [&](Expr& expr) { expr = inlined(expr, {}); }});
  }
}

}  // namespace aotc::lowering
