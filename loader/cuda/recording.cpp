#include "loader/cuda/recording.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "loader/runtime/tensor.h"

namespace aotc::loader::cuda {
namespace {

template <typename Record>
using WordsOf = std::array<int64_t, sizeof(Record) / sizeof(int64_t)>;

}  // namespace

void Recording::addLaunch(const Kernel& kernel, int64_t blocks, const int64_t* parameters) {
  if (blocks <= 0 || blocks > INT32_MAX) {
    throw Error(Code::BadInput, "the tensors are too large for a GPU: the kernel ", kernel.name,
                " would need ", blocks, " blocks");
  }
  const size_t first = words_.size();
  words_.push_back(blocks);
  words_.insert(words_.end(), parameters, parameters + kernel.parameterCount);
  steps_.push_back({Step::Launch, &kernel, first, words_.size() - first});
}

void Recording::addPlan(const Plan& plan, const Operands& operands) {
  const auto words = std::bit_cast<WordsOf<Operands>>(operands);
  const size_t first = words_.size();
  words_.insert(words_.end(), words.begin(), words.end());
  steps_.push_back({Step::Library, &plan, first, words.size()});
}

void Recording::addEvent(void* event) { steps_.push_back({Step::Event, event, words_.size(), 0}); }

void Recording::addCopy(const Kernels& kernels, const aotc_tensor& to, const aotc_tensor& from) {
  constexpr int64_t kMostBlocks = 1 << 14;
  if (denseBytes(to) == 0) return;
  const Kernel& kernel = kernels.at(0);
  if (kernel.parameterCount != WordsOf<aotc_abi_cuda_copy>().size()) {
    throw Error(Code::Corrupt, "the model's code has no kernel for copies");
  }

  // A misaligned access would ruin the context, so such elements are moved in smaller pieces.
  const int64_t element = to.dtype.bits / 8;
  const int64_t piece = std::min<int64_t>(
      element, std::min(alignmentOf(firstElement(to)), alignmentOf(firstElement(from))));
  std::vector<Axis> axes = axesOf(to, from);
  if (piece != element) axes.insert(axes.begin(), {element / piece, piece, piece});

  aotc_abi_cuda_copy copy{.element_bytes = piece};
  int64_t count = 1;
  for (size_t a = 0; a < AOTC_ABI_COPY_RANK; ++a) {
    const Axis axis = a < axes.size() ? axes[a] : Axis{1, 0, 0};
    const size_t d = AOTC_ABI_COPY_RANK - 1 - a;
    count *= copy.shape[d] = axis.size;
    copy.to_strides[d] = axis.to / piece;
    copy.from_strides[d] = axis.from / piece;
  }
  const int64_t blocks = std::min((count - 1) / kernel.threads + 1, kMostBlocks);

  // Axes beyond the kernel's take a launch for each of their places.
  const auto outer = std::span(axes).subspan(std::min<size_t>(axes.size(), AOTC_ABI_COPY_RANK));
  const auto launches = static_cast<int64_t>(denseBytes(to)) / piece / count;
  for (int64_t launch = 0; launch < launches; ++launch) {
    std::byte* target = firstElement(to);
    const std::byte* source = firstElement(from);
    int64_t rest = launch;
    for (const Axis& axis : outer) {
      target += rest % axis.size * axis.to;
      source += rest % axis.size * axis.from;
      rest /= axis.size;
    }
    copy.to = target;
    copy.from = source;
    addLaunch(kernel, blocks, std::bit_cast<WordsOf<aotc_abi_cuda_copy>>(copy).data());
  }
}

void Recording::clear() {
  steps_.clear();
  words_.clear();
}

void Recording::issue(const Device& device, size_t begin, size_t end, void* stream) const {
  std::array<void*, Kernels::kMaxParameters> parameters;
  for (const Step& step : std::span(steps_).subspan(begin, end - begin)) {
    const int64_t* words = words_.data() + step.first;
    if (step.kind == Step::Launch) {
      const Kernel& kernel = *static_cast<const Kernel*>(step.subject);
      for (size_t i = 1; i < step.count; ++i) parameters[i - 1] = const_cast<int64_t*>(words + i);
      const int result =
          device.cuLaunchKernel(kernel.function, static_cast<unsigned>(words[0]), 1, 1,
                                kernel.threads, 1, 1, 0, stream, parameters.data(), nullptr);
      if (result != kSuccess) device.fail(result, concat("launch the kernel ", kernel.name));
    } else if (step.kind == Step::Library) {
      Operands operands;
      std::memcpy(&operands, words, sizeof(operands));
      static_cast<const Plan*>(step.subject)->run(operands, stream);
    } else {
      device.check(device.cuEventRecord(const_cast<void*>(step.subject), stream), "time a kernel");
    }
  }
}

bool Recording::hasSameArguments(const Recording& other, size_t begin, size_t end) const {
  if (begin == end) return true;
  const size_t first = steps_[begin].first;
  const size_t last = steps_[end - 1].first + steps_[end - 1].count;
  return std::equal(words_.data() + first, words_.data() + last, other.words_.data() + first);
}

uint64_t Recording::hashOfSteps() const {
  uint64_t hash = 0;
  for (const Step& step : steps_) hash = mixHash(hash, reinterpret_cast<uintptr_t>(step.subject));
  return hash;
}

}  // namespace aotc::loader::cuda
