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
  const auto isFree = [&all](const std::string& name) {
    return std::ranges::count(all, name, &Argument::name) == 0;
  };
  for (Argument& argument : all) {
    if (!argument.name.empty()) continue;
    const auto name = std::ranges::find_if(names, isFree);
    if (name == names.end()) {
      throw UserError("too many tensors: the files hold {}, and the model takes {}{}{}", all.size(),
                      names.size(), names.empty() ? "" : ": ", fmt::join(names, ", "));
    }
    argument.name = *name;
  }
  return all;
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
