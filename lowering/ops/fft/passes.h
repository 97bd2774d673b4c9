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

  virtual Sequences enter(const Sequences& x, const Sym& length) const = 0;
  /// Readies for `transform` what has been computed from entered or transformed sequences.
  virtual Sequences staged(const Sequences& x, const Sym& /*length*/) const { return x; }
  /// With no scaling.
  virtual Sequences transform(const Sequences& x, Direction direction) const = 0;
  /// If `alongPositions`, it would best lie as [outer, inner, position].
  virtual Sequences leave(const Sequences& x, const Sym& length, bool alongPositions) const = 0;
};

/// For transforms of exactly this length. Null if it is fixed, and has a large prime factor.
std::unique_ptr<Scheme> schemeFor(const Batch& batch, const Sym& length);
/// A length of at least `least` that has a quick scheme.
int64_t paddedLength(int64_t least);

/// exp(±2πi·k/n), computed in f64.
Complex rootOfUnity(const Sym& k, const Sym& n, Direction direction, DType dtype);

using Table = std::function<Complex(const Index&)>;

/// Stores `number` of each index over `shape`, with the parts apart, and gives a way to load it.
Table tableOf(Builder& builder, const Shape& shape, const Table& number);
/// By row and column, the forward root of unity of order `rows * columns` to the power of their
/// product. Each is the product of numbers from two small tables.
Table rootsInSteps(const Batch& batch, const Sym& rows, const Sym& columns);

/// The first `count` numbers exp(±πi·n²/length), with which Bluestein makes a transform a
/// convolution.
Table chirpOf(const Batch& batch, const Sym& length, const Sym& count, Direction direction);
/// A part of the number at `n` in that convolution's filter, which is `padded` long.
Expr filterTap(const Table& chirp, const Sym& length, const Sym& padded, const Sym& n,
               const Sym& part);

}  // namespace aotc::lowering::fft
