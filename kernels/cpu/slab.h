// Packs a slab of a product's right operand just before it is used, for one that is not a constant.
#pragma once

#include "kernels/codegen/emitter.h"

namespace aotc::kernels {

class SlabPacker {
 public:
  /// `element` is an f32 or a bf16 of the two variables.
  SlabPacker(Expr element, Sym column, Sym depth, int panel)
      : element_(std::move(element)),
        column_(std::move(column)),
        depth_(std::move(depth)),
        panel_(panel) {}

  /// Where a slab lies in the operand. It starts at a multiple of 16 words.
  struct Place {
    Val firstColumn;
    Val start;
    Val run;
  };

  /// Fills `words` with the slab at `own`, and prefetches the one at `next`.
  void emit(Emitter& emitter, const Val& words, const Place& own, const Place& next) const;

 private:
  /// How many elements make a word.
  int inWord() const { return 4 / byteSize(element_.dtype()); }
  void transposeSquares(Emitter& emitter, const Val& words, const Place& own,
                        const Place& next) const;
  void copyRows(Emitter& emitter, const Val& words, const Place& own, const Place& next) const;
  /// The vector at hand.
  Val read(Emitter& emitter, const Expr& x, const Place& own, const Place& next) const;

  Expr element_;
  Sym column_;
  Sym depth_;
  int panel_;
};

}  // namespace aotc::kernels
