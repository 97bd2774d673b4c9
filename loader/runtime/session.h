// A model with a state of its own.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "loader/names.h"
#include "loader/runtime/model.h"

namespace aotc::loader {

/// Any thread may use it; where there is state, they take turns. The state gets memory, and its
/// first value, when it is first used. Functions throw Error.
class Session {
 public:
  explicit Session(std::shared_ptr<Model> model) : model_(std::move(model)) {}

  const std::shared_ptr<Model>& model() const { return model_; }

  void run(const Request& request);
  void reset();
  std::unique_ptr<aotc_buffer> read(std::string_view name);
  void write(std::string_view name, const aotc_tensor& value);

 private:
  /// `tensors` may choose the device, as for `Model::gpu`.
  std::unique_lock<RobustMutex> lockState(std::span<const aotc_argument> tensors = {},
                                          const aotc_run_options& stops = {});
  /// Likewise, but leaves state that has no memory yet as it is.
  std::unique_lock<RobustMutex> lock(const aotc_run_options& stops = {});
  /// Waits for the calls that are still running on a GPU.
  void settle();
  void copy(const aotc_tensor& to, const aotc_tensor& from);
  /// Gives the state fresh memory, and its first value.
  void make(std::span<const aotc_argument> tensors = {});
  void restoreInitialValues(const WeightBlock& weights);
  size_t find(std::string_view name) const;
  aotc_tensor tensorAt(size_t index) const;

  std::shared_ptr<Model> model_;
  RobustMutex mutex_;
  /// Its tensors have memory, and have had their first values.
  bool isMade_ = false;
  Mapping memory_;
  StateView state_;
};

}  // namespace aotc::loader
