#include "loader/runtime/weight_block.h"

#include <sched.h>

#include <algorithm>

#include "loader/names.h"

namespace aotc::loader {

SharedWeights CurrentWeights::get() const {
  const uint64_t none = uint64_t{forkGeneration()} << 32;
  uint64_t copying = copying_;
  while (!copying_.compare_exchange_weak(copying, std::max(copying, none) + 1)) {
  }
  const SharedWeights* current = current_.load();
  SharedWeights weights = current != nullptr ? *current : nullptr;
  --copying_;
  return weights;
}

void CurrentWeights::set(SharedWeights weights) {
  const SharedWeights* old = current_.exchange(new SharedWeights(std::move(weights)));
  while (old != nullptr && copying_ > uint64_t{forkGeneration()} << 32) sched_yield();
  delete old;
}

}  // namespace aotc::loader
