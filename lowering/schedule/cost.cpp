#include "lowering/schedule/cost.h"

#include <algorithm>
#include <unordered_set>

#include "ir/fields.h"
#include "lowering/grouped/groups.h"
#include "lowering/indexing.h"
#include "lowering/schedule/first_tile.h"

namespace aotc::lowering {
namespace {

Sym lengthOf(const Sym& variable) {
  const Sym extent = extentOf(variable);
  if (extent.variables().empty()) return extent;
  const auto first = [](const ir::Atom& atom) {
    return atom.kind == ir::AtomKind::Variable ? std::optional<Sym>(0) : std::nullopt;
  };
  return max(extent.rewrite(first), 1);
}

Sym operationsOfAttention(const Shape& extents, bool causal) {
  const Sym& queries = extents[AttentionKernel::kQuery];
  const Sym& keys = extents[AttentionKernel::kKey];
  const Sym side = causal ? min(queries, keys) : 0;
  const Sym twicePairs =
      causal ? side * (side + 1) + 2 * (queries - side) * keys : 2 * queries * keys;
  return twicePairs * extents[AttentionKernel::kBatch] * extents[AttentionKernel::kHead] *
         (extents[AttentionKernel::kDepth] + extents[AttentionKernel::kValueDepth]);
}

}  // namespace

/// An expression is computed once for each value of the loop variables that it depends on.
class KernelCost::Counter {
 public:
  Counter(KernelCost& cost, bool isTarget) : cost_(cost), isTarget_(isTarget) {}

  void walk(const Expr& x) {
    if (!seen_.insert(x.hash()).second) return;
    if (x->op == Op::Load) {
      Sym& total = isTarget_ && x->source.id == 0 ? cost_.written_ : cost_.read_.at(x->source.id);
      total = total + tripsOver(x->freeVariables) * byteSize(x.dtype());
    } else if (isFloat(x.dtype()) && x->op >= Op::Neg && x->op <= Op::Max) {
      cost_.operations_ = cost_.operations_ + tripsOver(x->freeVariables);
    } else if (isFloat(x.dtype()) && x->op == Op::Reduce) {
      cost_.operations_ = cost_.operations_ + tripsOver(concat(x->freeVariables, x->indices));
    }
    if (x->op != Op::Let) {
      for (const Expr& operand : x->operands) walk(operand);
      return;
    }
    walk(x->operands[0]);
    lookedUp_.emplace_back(x->indices[0], loopsOf(x->operands[0]->freeVariables));
    walk(x->operands[1]);
    lookedUp_.pop_back();
  }

 private:
  /// A position that is looked up changes with the loops of its lookup.
  Index loopsOf(const Index& variables) const {
    Index loops;
    for (const Sym& variable : variables) {
      const auto let = std::ranges::find(lookedUp_, variable, &std::pair<Sym, Index>::first);
      for (const Sym& loop : let != lookedUp_.end() ? let->second : Index{variable}) {
        if (!loop.constant() && std::ranges::count(loops, loop) == 0) loops.push_back(loop);
      }
    }
    return loops;
  }

  Sym tripsOver(const Index& variables) const {
    Sym trips = 1;
    for (const Sym& loop : loopsOf(variables)) trips = trips * lengthOf(loop);
    return trips;
  }

  KernelCost& cost_;
  bool isTarget_;
  std::unordered_set<ir::Hash, ir::ByHash> seen_;
  std::vector<std::pair<Sym, Index>> lookedUp_;
};

template <typename Body>
void KernelCost::countExprs(Body body) {
  const Expr target = std::exchange(body.target, {});
  Counter(*this, true).walk(target);
  visitField(body,
             ir::FieldVisitor{.expr = [&](const Expr& expr) { Counter(*this, false).walk(expr); }});
}

void KernelCost::count(const Kernel& /*kernel*/, const auto& body) { countExprs(body); }

void KernelCost::count(const Kernel& kernel, const AttentionKernel& attention) {
  countExprs(attention);
  operations_ = operationsOfAttention(kernel.extents, attention.causal);
}

void KernelCost::count(const Kernel& kernel, const ProductKernel& product) {
  countExprs(product);
  operations_ = 2 * ir::product(kernel.extents);
  const std::optional<grouped::Groups> groups = grouped::groupsLookedUpBy(product.rhs.element);
  if (const auto& packing = product.rhs.packing; packing && groups) {
    // At most: a matrix for each row.
    const int bits = packing->codeBits != 0 ? packing->codeBits : 8 * byteSize(product.rhs.dtype);
    read_.at(grouped::inGroup(product.rhs.element, 0)->source.id) =
        floorDiv(ir::product(kernel.extents) * bits, 8);
  } else if (packing) {
    readsAll_.at(product.rhs.element->source.id) = true;
  }
  if (product.method == prim::Product::Method::Library) readsAll_.assign(readsAll_.size(), true);
}

// How many operations it takes is the library's secret.
void KernelCost::count(const Kernel& /*kernel*/, const FourierKernel& /*offer*/) {
  readsAll_.assign(readsAll_.size(), true);
}

void KernelCost::count(const Kernel& kernel, const StagedKernel& staged) {
  readsAll_.assign(readsAll_.size(), true);
  for (const Kernel& stage : staged.stages) {
    const Sym ofFirstTile = atFirstTile(staged, KernelCost(stage).operations());
    operations_ = operations_ + ofFirstTile * product(kernel.extents);
  }
}

void KernelCost::count(const Kernel& /*kernel*/, const JoinedKernel& joined) {
  for (const Kernel& part : joined.parts) countExprs(std::get<LoopKernel>(part.body));
}

KernelCost::KernelCost(const Kernel& kernel)
    : read_(kernel.operandCount), readsAll_(kernel.operandCount) {
  std::visit([&](const auto& body) { count(kernel, body); }, kernel.body);
}

Sym KernelCost::bytes(const Schedule& schedule, const Launch& launch) const {
  // Chosen at the example's sizes, so that the result stays a polynomial, which compiles quickly.
  const auto lesser = [](const Sym& a, const Sym& b) { return a.hint() <= b.hint() ? a : b; };
  Sym total = lesser(written_, schedule.buffers[launch.operands[0]].bytes);
  for (size_t i = 0; i < launch.operands.size(); ++i) {
    const Sym& whole = schedule.buffers[launch.operands[i]].bytes;
    total = total + (readsAll_[i] ? whole : lesser(read_[i], whole));
  }
  return total;
}

}  // namespace aotc::lowering
