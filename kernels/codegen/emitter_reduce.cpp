// The part of the emitter that makes reductions.
#include <algorithm>

#include "kernels/codegen/emitter.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

/// An f32 sum with more terms than this in one lane is carried in f64.
constexpr int64_t kLongestSingleSum = 512;
/// Windows as short as this are unrolled, if they do little at each place.
constexpr int64_t kLongestUnrolled = 7;
constexpr int kLargestUnrolledBody = 12;
constexpr int64_t kPrefetchBytes = 4096;

/// The conditions of which `holds` is the conjunction.
void collectConjuncts(const Sym& holds, std::vector<Sym>& found) {
  if (holds.atom() == nullptr || holds.atom()->kind != ir::AtomKind::Min)
    return found.push_back(holds);
  for (const Sym& part : holds.atom()->operands) collectConjuncts(part, found);
}

}  // namespace

/// If the result is a vector, each lane has a reduction of its own. If not, a CPU's lanes share
/// out the innermost variable, and are combined at the end.
class Emitter::Reduction {
 public:
  Reduction(Emitter& emitter, const std::vector<Expr>& nodes)
      : emitter_(emitter),
        code_(emitter.code_),
        nodes_(nodes),
        node_(nodes[0]),
        body_(node_->operands[0]),
        sharesOut_(emitter.threads().hasVectorUnit && !emitter.varies(node_) &&
                   !emitter.usesAccumulator(node_)),
        count_(countLanes()),
        carried_(carriedType()) {
    for (const Expr& node : nodes) {
      bodies_.push_back(node->operands[0]);
      totals_.emplace_back(code_.splat(identity(), count_));
    }
  }

  void run() {
    Sym runs = 1;
    if (checksInLoopThatMayBeEmpty(node_)) {
      for (const Sym& k : node_->indices) runs = both(runs, less(0, extentOf(k)));
    } else {
      hoist();
    }
    code_.when(0 < emitter_.index(runs), [&] {
      emitter_.scoped([&] {
        hoist();
        nest(0);
      });
    });
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Val total =
          sharesOut_ ? code_.fold(node_->combine, totals_[i].get()) : totals_[i].get();
      emitter_.remember(nodes_[i].hash(), code_.cast(total, node_.dtype()));
    }
  }

 private:
  /// Several vectors at once hide the latency of combining them.
  int countLanes() const {
    if (!sharesOut_) return emitter_.varies(node_) ? emitter_.lanes_.count : 1;
    const Sym extent = extentOf(node_->indices.back());
    const int vectors = lowering::sizeOf(body_) > 16 || !extent.constant() ? 2 : 4;
    const int lanes = code_.target().floatLanes();
    // A load with no active lane is slow on some processors.
    if (!extent.constant() && extent.hint() < 2 * lanes) return lanesFor(extent, lanes);
    // Further narrow ones keep as many loads in flight, and a long sum in f32.
    const bool isLongRun = vectors == 4 && node_->indices.size() == 1 && extent.hint() >= 4096 &&
                           extent.hint() <= kLongestSingleSum * 8 * lanes;
    const int size = byteSize(node_.dtype());
    const bool hasRoom = size == 1 || (size == 4 && lanes <= 8 && node_->combine == Op::Add);
    return lanesFor(extent, (isLongRun && hasRoom ? 8 : vectors) * lanes);
  }

  bool hasLookedUpLength() const {
    if (body_->op != Op::If || body_->operands[0]->op != Op::Index) return false;
    return std::ranges::any_of(body_->operands[0]->freeVariables, [&](const Sym& variable) {
      return variable.atom()->id >= ir::kFirstBoundVariable && node_.uses(variable);
    });
  }

  DType carriedType() const {
    if (node_.dtype() != DType::F32 || node_->combine != Op::Add) return node_.dtype();
    // Where data gives the length, as of a bag or a filter, the extent says nothing about it.
    if (hasLookedUpLength()) return DType::F32;
    double terms = sharesOut_ ? 1.0 / count_ : 1;
    for (const Sym& k : node_->indices) terms *= static_cast<double>(extentOf(k).bounds().max);
    return terms > kLongestSingleSum ? DType::F64 : DType::F32;
  }

  Val identity() const { return emitter_.value(identityOf(node_->combine, carried_)); }

  void hoist() {
    for (const Expr& body : bodies_) emitter_.hoist(body);
  }

  /// Where `variable` can stop, since a guard leaves no lane anything to combine from there on. So
  /// its extent need only be a limit, as for a bag of embeddings. A guard that is the same for all
  /// lanes is then known to hold.
  std::optional<Val> guardedEnd(const Sym& variable) {
    const auto isGuarded = [&](const Expr& body) {
      return body->op == Op::If && body->operands[0] == body_->operands[0] &&
             body->operands[2] == identityOf(node_->combine, body.dtype());
    };
    if (!std::ranges::all_of(bodies_, isGuarded) || body_->operands[0]->op != Op::Index ||
        extentOf(variable).bounds().max <= kLongestUnrolled) {
      return std::nullopt;
    }
    std::vector<Sym> guards;
    collectConjuncts(body_->operands[0]->indices[0], guards);
    const auto isBound = [&](const Sym& other) {
      return emitter_.find(other.atom()->hash) != nullptr;
    };
    for (const Sym& guard : guards) {
      const ir::Atom* atom = guard.atom();
      if (atom == nullptr || atom->kind != ir::AtomKind::NonNegative ||
          strideOf(atom->operands[0], variable) != -1) {
        continue;
      }
      const Sym end = atom->operands[0] + variable + 1;
      if (!std::ranges::all_of(end.variables(), isBound)) continue;
      Val stop = emitter_.index(end);
      if (stop.lanes == 1) {
        emitter_.bind(guard, code_.integer(1));
      } else {
        const Mask& mask = emitter_.lanes_.mask;
        stop = code_.fold(Op::Max, mask ? select(*mask, stop, 0) : stop);
      }
      return minimum(maximum(stop, 0), emitter_.index(extentOf(variable)));
    }
    return std::nullopt;
  }

  void nest(size_t depth) {
    if (depth == node_->indices.size()) {
      prefetchWindows();
      return combine(bodies_);
    }
    const Sym& variable = node_->indices[depth];
    const Sym extent = extentOf(variable);
    const bool innermost = depth + 1 == node_->indices.size();
    const auto inside = [&] {
      if (!innermost) hoist();
      nest(depth + 1);
    };
    const std::optional<Val> end = guardedEnd(variable);
    if (innermost && sharesOut_) {
      if (end) return emitter_.forLanes(variable, 0, *end, count_, std::nullopt, inside);
      return emitter_.forLanes(variable, count_, inside);
    }
    if (innermost && extent.constant() && extent.hint() <= kLongestUnrolled &&
        lowering::sizeOf(body_) * std::ssize(bodies_) <= kLargestUnrolledBody) {
      for (int64_t k = 0; k < extent.hint(); ++k) emitter_.forEach(variable, k, k + 1, inside);
      return;
    }
    emitter_.forEach(variable, 0, end ? *end : emitter_.index(extent), inside);
  }

  /// A window's short rows are read under a mask, which some processors' prefetchers do not follow.
  void prefetchWindows() {
    if (!sharesOut_ || !emitter_.lanes_.mask || node_->indices.size() < 2 ||
        contains(body_, Op::Let) || contains(body_, Op::Reduce)) {
      return;
    }
    for (const Expr& load : findAll(body_, Op::Load)) {
      const Address address = emitter_.addressOf(load);
      if (address.lanes > 1 && !address.offsets)
        code_.prefetch(address.pointer.as(DType::U8) + kPrefetchBytes);
    }
  }

  void combine(std::vector<Expr> terms) {
    // Padding is skipped, which also lets a product fuse with the sum.
    const Expr first = terms[0];
    const auto isGuarded = [&](const Expr& term) {
      return term->op == Op::If && term->operands[0] == first->operands[0] &&
             term->operands[2] == identityOf(node_->combine, term.dtype());
    };
    if (std::ranges::all_of(terms, isGuarded) && !emitter_.varies(first->operands[0])) {
      for (Expr& term : terms) term = Expr(term->operands[1]);
      return code_.when(emitter_.value(first->operands[0]),
                        [&] { emitter_.scoped([&] { combine(terms); }); });
    }
    for (size_t i = 0; i < terms.size(); ++i) {
      const Val element = code_.cast(emitter_.value(terms[i]), carried_);
      const Val before = totals_[i].get();
      const Val after = code_.apply(node_->combine, {before, element});
      const Mask& mask = emitter_.lanes_.mask;
      totals_[i].set(sharesOut_ && mask ? select(*mask, after, before) : after);
    }
  }

  Emitter& emitter_;
  Code& code_;
  const std::vector<Expr>& nodes_;
  /// The first, which stands for all.
  const Expr& node_;
  const Expr& body_;
  bool sharesOut_;
  int count_;
  DType carried_;
  std::vector<Expr> bodies_;
  std::vector<Var> totals_;
};

void Emitter::reduceTogether(const std::vector<Expr>& reductions) {
  Reduction(*this, reductions).run();
}

}  // namespace aotc::kernels
