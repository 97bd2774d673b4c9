#include "loader/cuda/completion.h"

#include "loader/names.h"
#include "loader/runtime/signature.h"

namespace aotc::loader::cuda {

Completion::~Completion() {
  if (!error_ || isReported_) return;
  // The program's own log may have gone with the model.
  const std::shared_ptr<const Log> log = parts_.log.lock();
  try {
    std::rethrow_exception(error_);
  } catch (const std::exception& error) {
    (log ? *log : Log{}).warn(concat("a call failed, and nobody waited for it: ", error.what()));
  }
}

bool Completion::isDone() const {
  return isSettled_ || parts_.device->cuEventQuery(parts_.done.get()) != kErrorNotReady;
}

void Completion::settle() noexcept {
  if (isSettled_) return;
  const Device& device = *parts_.device;
  const Device::Scope scope(device, std::nothrow);
  const int result = device.cuEventSynchronize(parts_.done.get());

  // Dropping these may call the driver or the log, which should not happen under the lock.
  std::vector<DeviceBlock> held;
  std::shared_ptr<Completion> previous;
  const std::scoped_lock lock(mutex_);
  if (isSettled_) return;
  held.swap(parts_.held);
  previous.swap(parts_.previous);
  if (previous) previous->settle();
  try {
    device.check(result, "finish the call");
    if (parts_.stateFailed && *parts_.stateFailed) {
      throw Error(Code::BadInput, "an earlier call failed midway, and this one ran on the state ",
                  "that it left; reset the session, or write all of its state");
    }
    throwIfCheckFailed();
  } catch (...) {
    error_ = std::current_exception();
    if (parts_.failures) ++*parts_.failures;
    if (parts_.stateFailed) *parts_.stateFailed = true;
  }
  parts_.report = nullptr;
  isSettled_ = true;
}

void Completion::wait() {
  if (!parts_.done) return throwIfCheckFailed();
  settle();
  isReported_ = true;
  if (error_) std::rethrow_exception(error_);
}

void Completion::throwIfCheckFailed() const {
  if (!parts_.report || parts_.report->failure.failed == 0) return;
  if (parts_.stateFailed) *parts_.stateFailed = true;
  const aotc_abi_cuda_failure& found = parts_.report->failure;
  const Failure failure{found.site, found.first, found.second};
  throw Error(Code::BadInput,
              explain(failure, siteOf(failure, {parts_.entry->sites, parts_.entry->n_sites})));
}

bool State::settle() {
  if (last) last->settle();
  last = nullptr;
  return failed->exchange(false);
}

}  // namespace aotc::loader::cuda
