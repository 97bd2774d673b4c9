// Attention's two products for the few queries of one token, which would not repay packing.
#pragma once

#include <functional>

#include "kernels/codegen/emitter.h"

namespace aotc::kernels {

/// Reads each key and value once, where it lies. It adds the same terms in the same order as a
/// float32 microkernel of `Order::Rising`, so that both give the same bits.
class FewQueries {
 public:
  static constexpr int kMost = 8;

  /// A row of f32s for each query, padded to whole vectors.
  struct Rows {
    Val start;
    int64_t stride;
  };
  /// Gives the current lanes of the key or the value `group + offset`, and 0 in those masked off.
  /// Past the last key, up to a whole vector of them, it gives anything.
  using Read = std::function<Val(const Val& group, int offset)>;

  FewQueries(Emitter& emitter, int queries);

  void score(const Rows& queries, const Val& keys, const Sym& depth, const Read& key,
             const Rows& scores) const;
  /// Adds to the results if `accumulates`.
  void sumValues(const Rows& weights, const Val& keys, const Sym& depth, const Read& value,
                 const Rows& results, const Val& accumulates) const;

 private:
  std::vector<Var> zeros(int64_t count) const;

  Emitter& emitter_;
  Code& code_;
  int queries_;
  int lanes_;
};

}  // namespace aotc::kernels
