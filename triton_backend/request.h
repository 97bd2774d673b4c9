#pragma once

#include <aotc/artifact.h>

#include <exception>
#include <string>
#include <vector>

#include "triton_backend/api.h"
#include "triton_backend/memory.h"

namespace aotc::triton {

/// The moments of a call, in nanoseconds of the steady clock.
struct Times {
  uint64_t start, computeStart, computeEnd, end;
};

/// One of the server's requests, and the response that is being made for it.
class Request {
 public:
  struct Input {
    Shape shape;
    /// Together they are exactly its elements, in row-major order.
    std::vector<Region> pieces;
  };

  struct Sequence {
    /// Numbers and strings that are spelled alike have different keys. It is empty for the server's
    /// own requests, which warm a model up or pad a batch.
    std::string key;
    bool starts;
    bool ends;
  };

  /// Takes the request over. Exactly one call of `succeed` or `fail` must follow, and nothing else
  /// after it.
  Request(TRITONBACKEND_ModelInstance* instance, TRITONBACKEND_Request* handle) noexcept
      : instance_(instance), handle_(handle) {}

  /// Finds the entry's inputs, and the outputs that are asked for. Throws if it has been cancelled.
  void read(const Entry& entry);

  /// In the entry's order.
  const std::vector<Input>& inputs() const { return inputs_; }
  /// Positions among the entry's outputs.
  const std::vector<size_t>& wantedOutputs() const { return wantedOutputs_; }
  /// The first size of the first input.
  int64_t rows() const { return inputs_.front().shape.front(); }
  Sequence sequence() const;

  /// Adds an output to the response, and returns the memory to fill, wherever the server puts it.
  Region addOutput(const Port& port, Shape shape, Device preferred);

  void succeed(const Times& times) noexcept { finish(nullptr, times); }
  void fail(const std::exception_ptr& cause) noexcept { finish(cause, {}); }

 private:
  Input readInput(const Port& port) const;
  void finish(const std::exception_ptr& failure, const Times& times) noexcept;

  TRITONBACKEND_ModelInstance* instance_;
  TRITONBACKEND_Request* handle_;
  TRITONBACKEND_Response* response_ = nullptr;
  std::vector<Input> inputs_;
  std::vector<size_t> wantedOutputs_;
};

}  // namespace aotc::triton
