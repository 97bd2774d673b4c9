// Calls foreign operators for one call of a model, and keeps their results.
#pragma once

#include <memory>
#include <vector>

#include "loader/foreign/operators.h"
#include "loader/format/abi.h"
#include "loader/names.h"

namespace aotc::loader {

/// Keeps memory that an operator allocated.
using ForeignMemory = std::unique_ptr<void, void (*)(void*)>;

/// Where the model runs, as far as its operators have to know. Functions throw Error.
class OperatorSite {
 public:
  virtual aotc_device device() const = 0;
  virtual void* stream() const = 0;
  /// What the code expects of a tensor's address, apart from its element's size.
  virtual size_t alignment() const = 0;
  /// Puts on the stream whatever work has only been recorded so far.
  virtual void flush() = 0;
  /// As `copyTensor`, in the stream's order.
  virtual void copy(const aotc_tensor& to, const aotc_tensor& from) = 0;
  /// Makes a dense tensor the model's output `index`, if it can be that as it lies.
  virtual bool adoptOutput(int64_t /*index*/, const aotc_tensor& /*tensor*/,
                           ForeignMemory& /*ownership*/) {
    return false;
  }

 protected:
  ~OperatorSite() = default;
};

class HostSite : public OperatorSite {
 public:
  aotc_device device() const override { return {AOTC_CPU, 0}; }
  void* stream() const override { return nullptr; }
  size_t alignment() const override { return 1; }
  void flush() override {}
  void copy(const aotc_tensor& to, const aotc_tensor& from) override;
};

/// Its functions are the host services of the same names, but throw Error. Results that are left
/// are released with it.
class ForeignCalls {
 public:
  ForeignCalls(const ForeignOperators& operators, OperatorSite& site)
      : operators_(&operators), site_(&site) {}

  /// False if one of the host's own services has failed.
  bool callOperator(aotc_abi_call& call, int64_t index, int64_t* words);
  void releaseResult(aotc_abi_call& call, void* memory);

 private:
  class Invocation;
  struct LiveResult {
    void* memory;
    ForeignMemory ownership;
  };

  const ForeignOperators* operators_;
  OperatorSite* site_;
  std::vector<LiveResult> liveResults_;
};

}  // namespace aotc::loader
