// The part of the emitter that makes reductions.
#include <algorithm>

#include "kernels/emitter.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

/// An f32 sum with more terms than this in one lane is carried in f64.
constexpr int64_t kLongestSingleSum = 512;
/// Windows as short as this are unrolled, if they do little at each place.
constexpr int64_t kLongestUnrolled = 7;
constexpr int kLargestUnrolledBody = 12;

}  // namespace

/// If the result is a vector, each lane has a reduction of its own. If not, the lanes share out the
/// innermost variable, and are combined at the end.
class Emitter::Reduction {
 public:
  Reduction(Emitter& emitter, const Expr& node)
      : emitter_(emitter),
        code_(emitter.code_),
        node_(node),
        body_(node->operands[0]),
        sharesOut_(!emitter.varies(node) && !emitter.usesAccumulator(node)),
        count_(countLanes()),
        carried_(carriedType()),
        total_(code_.splat(identity(), count_)) {}

  Val run() {
    emitter_.hoist(body_);
    emitter_.scoped([&] { nest(0); });
    const Val total = total_.get();
    return code_.cast(sharesOut_ ? code_.fold(node_->combine, total) : total, node_.dtype());
  }

 private:
  /// Several vectors at once hide the latency of combining them.
  int countLanes() const {
    if (!sharesOut_) return emitter_.varies(node_) ? emitter_.lanes_.count : 1;
    const Sym extent = extentOf(node_->indices.back());
    const int vectors = lowering::sizeOf(body_) > 16 || !extent.constant() ? 2 : 4;
    return lanesFor(extent, vectors * code_.target().floatLanes());
  }

  DType carriedType() const {
    if (node_.dtype() != DType::F32 || node_->combine != Op::Add) return node_.dtype();
    double terms = sharesOut_ ? 1.0 / count_ : 1;
    for (const Sym& k : node_->indices) terms *= static_cast<double>(extentOf(k).bounds().max);
    return terms > kLongestSingleSum ? DType::F64 : DType::F32;
  }

  Val identity() const { return emitter_.value(identityOf(node_->combine, carried_)); }

  void nest(size_t depth) {
    if (depth == node_->indices.size()) return combine(body_);
    const Sym& variable = node_->indices[depth];
    const Sym extent = extentOf(variable);
    const bool innermost = depth + 1 == node_->indices.size();
    const auto inside = [&] {
      if (!innermost) emitter_.hoist(body_);
      nest(depth + 1);
    };
    if (innermost && sharesOut_) return emitter_.forLanes(variable, count_, inside);
    if (innermost && extent.constant() && extent.hint() <= kLongestUnrolled &&
        lowering::sizeOf(body_) <= kLargestUnrolledBody) {
      for (int64_t k = 0; k < extent.hint(); ++k) emitter_.forEach(variable, k, k + 1, inside);
      return;
    }
    emitter_.forEach(variable, 0, emitter_.index(extent), inside);
  }

  void combine(const Expr& term) {
    // Padding is skipped, which also lets a product fuse with the sum.
    if (term->op == Op::If && !emitter_.varies(term->operands[0]) &&
        term->operands[2] == identityOf(node_->combine, term.dtype())) {
      return code_.when(emitter_.value(term->operands[0]),
                        [&] { emitter_.scoped([&] { combine(term->operands[1]); }); });
    }
    const Val element = code_.cast(emitter_.value(term), carried_);
    const Val before = total_.get();
    const Val after = code_.apply(node_->combine, {before, element});
    const Mask& mask = emitter_.lanes_.mask;
    total_.set(sharesOut_ && mask ? select(*mask, after, before) : after);
  }

  Emitter& emitter_;
  Code& code_;
  const Expr& node_;
  const Expr& body_;
  bool sharesOut_;
  int count_;
  DType carried_;
  Var total_;
};

Val Emitter::reduce(const Expr& x) { return Reduction(*this, x).run(); }

}  // namespace aotc::kernels
