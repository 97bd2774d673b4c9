// A model's code, loaded from memory.
#pragma once

#include <memory>
#include <span>

#include "loader/format/abi.h"
#include "loader/names.h"

namespace aotc::loader {

/// Loads a private copy of a linked library, whatever else the process has loaded, and unloads it
/// when destroyed. If AOTC_CODE_DIR is set, the copy is a file that stays there. Throws Error.
class Library {
 public:
  explicit Library(std::span<const std::byte> code) : Library(Pieces{code}) {}
  explicit Library(const Pieces& code);

  /// Valid as long as this object is.
  aotc_abi_run function(size_t index) const;
  /// Likewise. Throws Error if the code is not for a GPU.
  const aotc_abi_cuda_code& cudaCode() const;

 private:
  struct Close {
    void operator()(void* handle) const;
  };

  /// Stays open, so that debuggers can read the library by its name.
  Descriptor file_;
  std::unique_ptr<void, Close> handle_;
  std::span<const aotc_abi_run> functions_;
  const aotc_abi_cuda_code* cudaCode_ = nullptr;
};

}  // namespace aotc::loader
