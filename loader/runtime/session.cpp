#include "loader/runtime/session.h"

#include <algorithm>

#include "loader/cuda/runtime.h"
#include "loader/names.h"
#include "loader/runtime/stop.h"

namespace aotc::loader {

void Session::run(const Request& request) {
  const auto lock = lockState(request.inputs, request.options);
  model_->run(request, state_);
}

void Session::reset() {
  const auto held = lock();
  if (!isMade_) return;
  settle();
  // Fresh pages are zeros already, and take no memory until they are written.
  constexpr size_t kMostCleared = size_t{4} << 20;
  if (memory_.size() > kMostCleared) return make();
  for (size_t i = 0; !state_.onDevice && i < state_.tensors.size(); ++i) {
    const StateTensor& tensor = model_->state()[i];
    if (!tensor.offset) std::fill_n(static_cast<char*>(state_.tensors[i]), tensor.bytes, 0);
  }
  restoreInitialValues(*model_->weights());
}

std::unique_ptr<aotc_buffer> Session::read(std::string_view name) {
  const size_t index = find(name);
  const Port& port = model_->state()[index];
  auto buffer = std::make_unique<aotc_buffer>(port.dtype, port.min_shape, port.dimensionOrder(),
                                              model_->cache());
  const auto lock = lockState();
  copy(buffer->tensor, tensorAt(index));
  return buffer;
}

void Session::write(std::string_view name, const aotc_tensor& value) {
  const size_t index = find(name);
  model_->state()[index].check(value, "state");
  const aotc_argument argument{nullptr, value};
  const auto lock = lockState({&argument, 1});
  cuda::checkDevice(value, tensorAt(index).device, model_->state()[index], "state");
  copy(tensorAt(index), value);
  if (!state_.torn) return;
  state_.restored.resize(state_.tensors.size());
  state_.restored[index] = true;
  if (std::ranges::all_of(state_.restored, std::identity())) {
    state_.torn = false;
    state_.restored.clear();
  }
}

void Session::settle() {
  if (state_.onDevice && state_.onDevice->settle()) state_.torn = true;
}

void Session::copy(const aotc_tensor& to, const aotc_tensor& from) {
  if (!state_.onDevice) return copyTensor(to, from, model_->pool());
  settle();
  model_->gpu().copy(to, from);
}

std::unique_lock<RobustMutex> Session::lock(const aotc_run_options& stops) {
  while (!mutex_.tryLockBriefly()) checkStop(stops);
  if (mutex_.wasAbandoned()) state_.torn = true;
  return {mutex_, std::adopt_lock};
}

std::unique_lock<RobustMutex> Session::lockState(std::span<const aotc_argument> tensors,
                                                 const aotc_run_options& stops) {
  if (model_->state().empty()) return {};
  auto held = lock(stops);
  if (!isMade_) make(tensors);
  return held;
}

void Session::make(std::span<const aotc_argument> tensors) {
  const SharedWeights weights = model_->weights();
  isMade_ = false;
  if (model_->isForGpu()) {
    cuda::Runtime& gpu = model_->gpu(tensors);
    state_.onDevice = model_->allocateState([&](size_t size) { return gpu.makeState(size); });
  } else {
    memory_ = {};
    memory_ = model_->allocateState(Mapping::anonymous);
  }
  state_.blocks = model_->blocks();
  state_.tensors.clear();
  std::byte* next = state_.onDevice ? state_.onDevice->memory.data() : memory_.data();
  for (const StateTensor& tensor : model_->state()) {
    state_.tensors.push_back(next);
    next += tensor.room();
  }
  restoreInitialValues(*weights);
  isMade_ = true;
}

void Session::restoreInitialValues(const WeightBlock& weights) {
  if (state_.onDevice) {
    state_.torn = true;  // Unless this succeeds.
    model_->gpu().initialize(model_->state(), state_.tensors);
  } else {
    for (size_t i = 0; i < state_.tensors.size(); ++i) {
      const StateTensor& tensor = model_->state()[i];
      if (!tensor.offset) continue;  // Fresh pages are zeros, and take no memory until written.
      std::ranges::copy(weights.bytes().subspan(*tensor.offset, tensor.bytes),
                        static_cast<std::byte*>(state_.tensors[i]));
    }
  }
  state_.torn = false;
  state_.restored.clear();
}

size_t Session::find(std::string_view name) const {
  const auto state = model_->state();
  const auto found = std::ranges::find(state, name, &Port::name);
  if (found == state.end()) {
    throw Error(Code::BadInput, "there is no state '", name, "'; the model has ", listNames(state));
  }
  return found - state.begin();
}

aotc_tensor Session::tensorAt(size_t index) const {
  const Port& port = model_->state()[index];
  return {.data = state_.tensors[index],
          .device = state_.onDevice ? model_->gpu().device() : aotc_device{AOTC_CPU, 0},
          .ndim = port.ndim,
          .dtype = port.dtype,
          .shape = port.min_shape};
}

}  // namespace aotc::loader
