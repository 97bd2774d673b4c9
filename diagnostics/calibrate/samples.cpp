#include "diagnostics/calibrate/samples.h"

#include <algorithm>

#include "diagnostics/tensor_files/tensor_file.h"
#include "support/compiler_error.h"
#include "support/file.h"

namespace aotc::diagnostics::calibrate {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> listFolder(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator listing(folder, error);
  if (error) throw UserError("{}: {}", folder.string(), error.message());
  std::vector<fs::path> files;
  for (const fs::path& path : listing) {
    // macOS leaves a hidden "._a.npz" beside each file that it copies.
    const bool isHidden = path.filename().native().starts_with('.');
    if (!isHidden && isNamedAsTensors(path) && !fs::is_directory(path, error))
      files.push_back(path);
  }
  if (files.empty()) {
    throw UserError(
        "{}: there are no samples in this folder\n"
        "  help: it needs .npz, .npy or .safetensors files, and folders within it are not searched",
        folder.string());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<fs::path> listSampleFiles(const std::vector<fs::path>& paths) {
  std::vector<fs::path> files;
  for (const fs::path& path : paths) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) throw UserError("{}: {}", path.string(), error.message());
    std::ranges::move(fs::is_directory(status) ? listFolder(path) : std::vector{path},
                      std::back_inserter(files));
  }
  return files;
}

Sample readSample(const fs::path& file) {
  // Not `readTensors`, whose lease would take a thread and a descriptor for each of the files.
  const auto pages = withErrorContext(file.string(), [&] {
    return std::make_shared<const support::Mapping>(
        contentsOf(support::openToRead(file), support::FileAccess::Map));
  });
  Sample sample{file, parseTensors(file, {pages->bytes(), pages}).tensors};
  if (sample.tensors.empty()) throw UserError("{}: it holds no tensors", sample.origin);
  const auto isEmpty = [](const Argument& given) { return given.tensor.numel() == 0; };
  if (std::ranges::all_of(sample.tensors, isEmpty))
    throw UserError("{}: it holds no samples, since its tensors are empty", sample.origin);
  return sample;
}

Tensor narrowed(const Tensor& tensor, size_t axis, int64_t start, int64_t count) {
  const int64_t offset = start * tensor.strides().at(axis) * (tensor.raw().dtype.bits / 8);
  const std::shared_ptr<const std::byte> first(
      std::make_shared<Tensor>(tensor), static_cast<const std::byte*>(tensor.bytes()) + offset);
  Shape shape = tensor.shape();
  shape[axis] = count;
  return Tensor::share(first, tensor.dtype(), std::move(shape), tensor.strides());
}

}  // namespace aotc::diagnostics::calibrate
