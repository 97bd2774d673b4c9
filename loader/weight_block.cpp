#include "loader/weight_block.h"

#include <sched.h>

namespace aotc::loader {

SharedWeights CurrentWeights::get() const {
  ++copying_;
  const SharedWeights* current = current_.load();
  SharedWeights weights = current != nullptr ? *current : nullptr;
  --copying_;
  return weights;
}

void CurrentWeights::set(SharedWeights weights) {
  const SharedWeights* old = current_.exchange(new SharedWeights(std::move(weights)));
  while (old != nullptr && copying_ != 0) sched_yield();
  delete old;
}

}  // namespace aotc::loader
