#include "loader/session.h"

#include <algorithm>

#include "loader/error.h"

namespace aotc::loader {

void Session::run(const Request& request) {
  const auto lock = lockState();
  model_->run(request, state_);
}

void Session::reset() {
  const std::scoped_lock lock(mutex_);
  if (!state_.tensors.empty()) restoreInitialValues(*model_->weights());
}

std::unique_ptr<aotc_buffer> Session::read(std::string_view name) {
  const size_t index = find(name);
  const Port& port = model_->state()[index];
  auto buffer = std::make_unique<aotc_buffer>(port.dtype, port.min_shape, port.dimensionOrder(),
                                              model_->cache());
  const auto lock = lockState();
  copyTensor(buffer->tensor, tensorAt(index), model_->pool());
  return buffer;
}

void Session::write(std::string_view name, const aotc_tensor& value) {
  const size_t index = find(name);
  model_->state()[index].check(value, "state");
  const auto lock = lockState();
  copyTensor(tensorAt(index), value, model_->pool());
  if (!state_.torn) return;
  state_.restored.resize(state_.tensors.size());
  state_.restored[index] = true;
  if (std::ranges::all_of(state_.restored, std::identity())) {
    state_.torn = false;
    state_.restored.clear();
  }
}

std::unique_lock<std::mutex> Session::lockState() {
  if (model_->state().empty()) return {};
  std::unique_lock lock(mutex_);
  if (!state_.tensors.empty()) return lock;

  const SharedWeights weights = model_->weights();
  const auto roomFor = [](const StateTensor& tensor) {
    return roundUp(std::max<size_t>(tensor.bytes, 1), AOTC_ABI_ALIGNMENT);
  };
  size_t size = 0;
  for (const StateTensor& tensor : model_->state()) size += roomFor(tensor);
  memory_ = Mapping::anonymous(size);
  state_.tensors.reserve(model_->state().size());
  std::byte* next = memory_.data();
  for (const StateTensor& tensor : model_->state()) {
    state_.tensors.push_back(next);
    next += roomFor(tensor);
  }
  restoreInitialValues(*weights);
  return lock;
}

void Session::restoreInitialValues(const WeightBlock& weights) {
  for (size_t i = 0; i < state_.tensors.size(); ++i) {
    const StateTensor& tensor = model_->state()[i];
    std::ranges::copy(weights.bytes().subspan(tensor.offset, tensor.bytes),
                      static_cast<std::byte*>(state_.tensors[i]));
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
          .device = {AOTC_CPU, 0},
          .ndim = port.ndim,
          .dtype = port.dtype,
          .shape = port.min_shape};
}

}  // namespace aotc::loader
