// Complex transforms of many sequences, as passes of butterflies over tensors. The passes are
// Stockham's, which need no reordering. Each scheme lays its tensors out so that the innermost
// dimension has the same work at every position, as vectors and warps need.
#pragma once

#include <functional>
#include <memory>

#include "lowering/ops/builder.h"
#include "lowering/ops/fft/butterfly.h"

namespace aotc::lowering::fft {

/// A part of the number at a position in one of the sequences.
using Sequences = std::function<Expr(const Index& which, const Sym& position, const Sym& part)>;

inline Complex numberAt(const Sequences& x, const Index& which, const Sym& position) {
  return {x(which, position, 0), x(which, position, 1)};
}

/// Sequences that lie as [outer, position, inner]. A caller names one by {outer, inner}.
struct Batch {
  Builder& builder;
  DType dtype;
  Sym outer;
  Sym inner;
};

/// Between `enter` and `leave`, a scheme names sequences in a way of its own.
class Scheme {
 public:
  virtual ~Scheme() = default;

  /// Of its transforms.
  virtual Sym length() const = 0;
  /// One for the same length and other sequences.
  virtual std::unique_ptr<Scheme> forBatch(const Batch& batch) const = 0;

  virtual Sequences enter(const Sequences& x, const Sym& length) const = 0;
  /// Readies for `transform` what has been computed from entered or transformed sequences.
  virtual Sequences staged(const Sequences& x, const Sym& /*length*/) const { return x; }
  /// With no scaling.
  virtual Sequences transform(const Sequences& x, Direction direction) const = 0;
  /// If `alongPositions`, it would best lie as [outer, inner, position].
  virtual Sequences leave(const Sequences& x, const Sym& length, bool alongPositions) const = 0;
};

/// For transforms of exactly this length. Null if it is not fixed, or has a large prime factor.
std::unique_ptr<Scheme> schemeFor(const Batch& batch, const Sym& length);
/// For transforms of some length that is at least `least`.
std::unique_ptr<Scheme> paddedSchemeFor(const Batch& batch, const Sym& least);

/// exp(±2πi·k/n), computed in f64. `k` should be below a few times `n`.
Complex rootOfUnity(const Sym& k, const Sym& n, Direction direction, DType dtype);
/// Stores `number` of each index over `shape`, with the parts apart, and gives a way to load it.
std::function<Complex(const Index&)> tableOf(Builder& builder, const Shape& shape,
                                             const std::function<Complex(const Index&)>& number);

}  // namespace aotc::lowering::fft
