// Makes a model's block of weights from named tensors. The compiler and the loader both do it
// through this, so embedded, external and swapped weights have the same bytes.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "loader/cpu/call.h"
#include "loader/format/metadata.h"
#include "loader/include/aotc/aotc.h"

namespace aotc::loader {

/// Throws Error unless the weight is usable, and has the dtype and the shape of `layout`.
void checkMatch(const aotc_argument& given, const aotc_tensor& layout);

/// Points into the metadata that it was made from. Functions throw Error.
class WeightRecipe {
 public:
  /// Checks that it is consistent.
  explicit WeightRecipe(const schema::Weights& weights);

  /// `tensors` is a complete set, and is checked first. `fixed` is the start of the block, and
  /// there is one of `functions` for each preparation.
  Mapping make(std::span<const aotc_argument> tensors, Bytes fixed,
               std::span<const aotc_abi_run> functions, const Executor& executor) const;

  /// Is told of a tensor's bytes, whenever they have been read and are not needed next.
  using Progress = std::function<void(Bytes read)>;
  /// Likewise, in zeros that the caller has allocated.
  void fill(std::byte* block, std::span<const aotc_argument> tensors, Bytes fixed,
            std::span<const aotc_abi_run> functions, const Executor& executor,
            const Progress& progress) const;

 private:
  struct Parameter {
    const char* name;
    /// As the code takes it, with no data.
    aotc_tensor layout;
    /// From its first element to its last.
    size_t bytes;
    std::span<const uint64_t> offsets;
    bool isNeeded;

    /// Copies `given` to `place`, in this layout.
    void copy(std::byte* place, const aotc_tensor& given, ThreadPool& pool) const;
  };

  /// For each parameter, the tensor that was given for it, or null if it is not needed.
  std::vector<const aotc_argument*> bind(std::span<const aotc_argument> tensors) const;
  void prepare(const schema::Preparation& preparation, aotc_abi_run function,
               std::span<const aotc_argument* const> bound, std::byte* block,
               const Executor& executor, const Progress& progress) const;

  const schema::Weights* weights_;
  std::vector<Parameter> parameters_;
  std::map<std::string_view, size_t> positions_;
};

}  // namespace aotc::loader
