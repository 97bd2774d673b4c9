#include "kernels/cpu/few_queries.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/transpose.h"

namespace aotc::kernels {

FewQueries::FewQueries(Emitter& emitter, int queries)
    : emitter_(emitter),
      code_(emitter.code()),
      queries_(queries),
      lanes_(code_.target().floatLanes()) {}

std::vector<Var> FewQueries::zeros(int64_t count) const {
  std::vector<Var> sums;
  for (int64_t i = 0; i < count; ++i) sums.emplace_back(code_.splat(code_.real(0), lanes_));
  return sums;
}

void FewQueries::score(const Rows& queries, const Val& keys, const Sym& depth, const Read& key,
                       const Rows& scores) const {
  code_.loop(0, keys, lanes_, [&](const Val& group) {
    std::vector<Var> sums = zeros(queries_);
    emitter_.forLanes(depth, lanes_, [&] {
      std::vector<Val> square(lanes_);
      for (int i = 0; i < lanes_; ++i) square[i] = key(group, i);
      transpose(code_, square);
      // LLVM would load all of the queries' elements ahead of the loop over the keys.
      code_.fence();
      const Val first = queries.start + emitter_.lanes().first;
      for (int d = 0; d < lanes_; ++d) {
        for (int q = 0; q < queries_; ++q)
          sums[q].set(sums[q].get() + square[d] * code_.load(first + (q * queries.stride + d)));
      }
    });
    for (int q = 0; q < queries_; ++q)
      code_.store(scores.start + group + q * scores.stride, sums[q].get());
  });
}

void FewQueries::sumValues(const Rows& weights, const Val& keys, const Sym& depth,
                           const Read& value, const Rows& results, const Val& accumulates) const {
  const int64_t columns = extentOf(depth).hint();
  const int64_t room = (code_.target().vectorRegisters - 2) / (queries_ + 1);
  const int64_t strip = std::bit_floor<uint64_t>(std::max<int64_t>(room, 1)) * lanes_;
  const auto emitStrip = [&](const Val& first, int64_t width) {
    const int64_t vectors = (width + lanes_ - 1) / lanes_;
    std::vector<Var> sums = zeros(queries_ * vectors);
    code_.loop(0, keys, 1, [&](const Val& key) {
      for (int64_t v = 0; v < vectors; ++v) {
        const int64_t left = width - v * lanes_;
        const Mask mask = left < lanes_ ? code_.iota(lanes_, DType::I32) < left : Mask();
        emitter_.withLanes({depth, first + v * lanes_, lanes_, mask}, [&] {
          const Val part = value(key, 0);
          for (int q = 0; q < queries_; ++q) {
            Var& sum = sums[q * vectors + v];
            sum.set(sum.get() + part * code_.load(weights.start + key + q * weights.stride));
          }
        });
      }
    });
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const Val out = results.start + first + (i / vectors * results.stride + i % vectors * lanes_);
      code_.store(out, select(accumulates, sums[i].get() + code_.load(out, lanes_), sums[i].get()));
    }
  };
  const int64_t whole = columns - columns % strip;
  if (whole > 0) code_.loop(0, whole, strip, [&](const Val& first) { emitStrip(first, strip); });
  if (whole < columns) emitStrip(code_.integer(whole), columns - whole);
}

}  // namespace aotc::kernels
