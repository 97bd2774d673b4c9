#include "diagnostics/tensor_files/inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnostics/tensor_files/npy.h"
#include "diagnostics/tensor_files/tensor_file.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics {

std::vector<Argument> readInputs(const std::vector<std::filesystem::path>& paths,
                                 const std::vector<std::string>& names) {
  std::vector<Argument> all;
  for (const std::filesystem::path& path : paths) {
    TensorFile file = readTensors(path);
    if (file.tensors.empty() && !names.empty()) {
      throw UserError("{}: it holds no tensors", path.string());
    }
    std::ranges::move(file.tensors, std::back_inserter(all));
  }
  nameInputs(all, names);
  return all;
}

void nameInputs(std::vector<Argument>& tensors, const std::vector<std::string>& names) {
  const auto isFree = [&tensors](const std::string& name) {
    return std::ranges::count(tensors, name, &Argument::name) == 0;
  };
  for (Argument& argument : tensors) {
    if (!argument.name.empty()) continue;
    const auto name = std::ranges::find_if(names, isFree);
    if (name == names.end()) {
      throw UserError("too many tensors: the files hold {}, and the model takes {}{}{}",
                      tensors.size(), names.size(), names.empty() ? "" : ": ",
                      fmt::join(names, ", "));
    }
    argument.name = *name;
  }
}

std::string adviceOn(const Tensor& tensor, DType dtype, size_t rank) {
  if (tensor.dtype() != dtype && !numpyHas(dtype)) {
    return fmt::format(
        "\n  help: NumPy has no {0}; save x.to(torch.{0}) with safetensors.torch.save_file",
        name(dtype));
  }
  if (tensor.dtype() != dtype) {
    return fmt::format("\n  help: dtypes are never converted; save it as x.astype(\"{}\")",
                       name(dtype));
  }
  if (tensor.shape().size() + 1 != rank) return "";
  return "\n  help: if it is a single sample, save it as a batch of one, x[None]";
}

}  // namespace aotc::diagnostics
