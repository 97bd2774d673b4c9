// Kernels whose parameters are the words of a record of abi_cuda.h. They take every size at run
// time, so a model has few of them, however many shapes it has.
#pragma once

#include <string>
#include <vector>

#include "kernels/codegen/module.h"
#include "kernels/cuda/ptx.h"

namespace aotc::kernels::cuda {

/// One entry point of the PTX.
struct DeviceKernel {
  Module::Signature signature;
  std::function<void(Code&, const std::vector<Val>&)> body;
  /// It takes long enough to assemble to be worth a module of its own.
  bool isLarge = false;
};

/// The words of a record, by their offsets in bytes.
class Record {
 public:
  explicit Record(std::vector<Val> words) : words_(std::move(words)) {}

  /// `item` counts along an array.
  Val& operator()(size_t offset, size_t item = 0) {
    return words_.at(offset / sizeof(int64_t) + item);
  }
  const Val& operator()(size_t offset, size_t item = 0) const {
    return words_.at(offset / sizeof(int64_t) + item);
  }
  const std::vector<Val>& words() const { return words_; }

 private:
  std::vector<Val> words_;
};

/// For a record of so many bytes, with pointers at these offsets.
inline std::vector<Module::Type> parametersOf(size_t bytes, const std::vector<size_t>& pointers) {
  std::vector types(bytes / sizeof(int64_t), Module::Type::I64);
  for (const size_t offset : pointers) types.at(offset / sizeof(int64_t)) = Module::Type::Unaliased;
  return types;
}

/// As `aotc_abi_cuda_copy`.
DeviceKernel copyKernel();

}  // namespace aotc::kernels::cuda
