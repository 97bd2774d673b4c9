#include "diagnostics/tensor_files/tensor_file.h"

#include <fmt/format.h>
#include <strings.h>
#include <zip.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "diagnostics/tensor_files/npy.h"
#include "loader/runtime/checkpoint.h"
#include "loader/runtime/tensor.h"
#include "support/compiler_error.h"
#include "support/file.h"

namespace aotc::diagnostics {
namespace {

namespace fs = std::filesystem;
using support::bytesOf;
using namespace std::string_view_literals;

enum class Kind { Npy, Npz, Safetensors };

std::optional<Kind> kindByName(const fs::path& path) {
  const auto is = [&](const char* ending) {
    return strcasecmp(path.extension().c_str(), ending) == 0;
  };
  if (is(".npy")) return Kind::Npy;
  if (is(".npz")) return Kind::Npz;
  if (is(".safetensors")) return Kind::Safetensors;
  return {};
}

Kind kindToWrite(const fs::path& path) {
  if (const std::optional<Kind> kind = kindByName(path)) return *kind;
  throw UserError("{}: a tensor file must end in .npz, .npy or .safetensors", path.string());
}

[[noreturn]] void refuseFile(std::string_view what, std::string_view help) {
  throw UserError("{}\n  help: {}", what, help);
}

[[noreturn]] void refusePickle(std::string_view what) {
  refuseFile(fmt::format("this is {}, which only Python can read", what),
             "load it there, and save its tensors with np.savez or safetensors.torch.save_file");
}

Kind kindOf(std::string_view file) {
  constexpr size_t kLengthBytes = 8;
  if (file.starts_with(kNpyMagic)) return Kind::Npy;
  // It starts with a length, whose bytes may look like anything.
  if (file.size() > kLengthBytes && file.substr(kLengthBytes - 2).starts_with("\0\0{"sv)) {
    return Kind::Safetensors;
  }
  if (file.starts_with("PK")) return Kind::Npz;
  if (file.empty()) refuseFile("the file is empty", "save or copy it again");
  if (file.starts_with('\x80')) refusePickle("a pickle");
  if (file.starts_with("\x1f\x8b")) refuseFile("this is compressed with gzip", "run gunzip on it");
  if (file.starts_with("version https://git-lfs")) {
    refuseFile("this is a Git LFS pointer, not the file that it stands for", "run `git lfs pull`");
  }
  refuseFile("this is not an .npy, .npz or .safetensors file",
             "make an array of it in Python, and save that with np.save");
}

void readNpz(const exporter::Bytes& bytes, TensorFile& file) {
  const exporter::Zip zip(bytes);
  for (const std::string& entry : zip.names()) {
    if (entry.ends_with("/data.pkl")) refusePickle("a file from torch.save");
    if (entry.ends_with("/archive_format")) {
      refuseFile("this is a model, not its inputs", "save the inputs with np.savez");
    }
  }
  const auto add = [&](const std::string& entry, std::string name) {
    const exporter::Bytes contents = zip.read(entry);
    withErrorContext(entry, [&] { file.tensors.emplace_back(std::move(name), readNpy(contents)); });
  };
  std::vector<std::string> named = zip.names();
  for (int position = 0;; ++position) {
    const std::string entry = fmt::format("arr_{}.npy", position);
    if (std::erase(named, entry) == 0) break;
    add(entry, "");
  }
  for (const std::string& entry : named) add(entry, entry.substr(0, entry.rfind(".npy")));
}

void writeNpz(const fs::path& path, const std::vector<Argument>& tensors) {
  constexpr size_t kLargestWrite = size_t{1} << 30;
  constexpr unsigned kNameIsUtf8 = 1 << 11;
  const auto check = [](bool succeeded) {
    if (!succeeded) support::throwErrno("write it");
  };
  const auto close = [](void* zip) { return zipClose(zip, nullptr); };
  std::unique_ptr<void, decltype(close)> zip(zipOpen64(path.c_str(), APPEND_STATUS_CREATE));
  check(zip != nullptr);
  for (const auto& [name, tensor] : tensors) {
    const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    check(zipOpenNewFileInZip4_64(zip.get(), (name + ".npy").c_str(), &info, nullptr, 0, nullptr, 0,
                                  nullptr, /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr,
                                  0, 0, kNameIsUtf8, /*zip64=*/1) == ZIP_OK);
    const std::string header = npyHeader(tensor);
    const std::vector<std::byte> data = rowMajorCopy(tensor);
    for (const support::Bytes piece : {bytesOf(header), support::Bytes(data)}) {
      for (size_t at = 0; at < piece.size(); at += kLargestWrite) {
        const auto size = static_cast<unsigned>(std::min(kLargestWrite, piece.size() - at));
        check(zipWriteInFileInZip(zip.get(), &piece[at], size) == ZIP_OK);
      }
    }
    check(zipCloseFileInZip(zip.get()) == ZIP_OK);
  }
  check(close(zip.release()) == ZIP_OK);
}

void readSafetensors(const exporter::Bytes& bytes, TensorFile& file) {
  for (const loader::SavedTensor& saved : loader::parseSafetensors(bytes.data)) {
    const std::shared_ptr<const void> elements(bytes.owner, saved.data);
    file.tensors.emplace_back(saved.name,
                              Tensor::share(elements, detail::fromC(saved.dtype), saved.shape));
  }
}

void writeSafetensors(const fs::path& path, std::vector<Argument> tensors) {
  // The format allows no padding, so this order is what keeps every tensor aligned.
  std::ranges::sort(tensors, {}, [](const Argument& named) {
    return std::pair(-named.tensor.raw().dtype.bits, named.name);
  });
  nlohmann::json header = nlohmann::json::object();
  std::vector<std::vector<std::byte>> data;
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const uint64_t size = data.emplace_back(rowMajorCopy(tensor)).size();
    header[name] = {{"dtype", loader::safetensorsName(tensor.raw().dtype)},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + size}}};
    offset += size;
  }
  std::string text = header.dump();
  text.resize(support::roundUp(text.size(), 8), ' ');
  const uint64_t textSize = text.size();
  support::Pieces pieces = {std::as_bytes(std::span(&textSize, 1)), bytesOf(text)};
  pieces.insert(pieces.end(), data.begin(), data.end());
  support::replaceWithFile(path, pieces, /*executable=*/false);
}

}  // namespace

TensorFile readTensors(const fs::path& path) {
  return parseTensors(path,
                      withErrorContext(path.string(), [&] { return exporter::mapFile(path); }));
}

TensorFile parseTensors(const fs::path& path, const exporter::Bytes& bytes) {
  return withErrorContext(path.string(), [&] {
    TensorFile file;
    switch (kindOf(bytes.text())) {
      case Kind::Npy: file.tensors.emplace_back(readNpy(bytes)); break;
      case Kind::Npz: readNpz(bytes, file); break;
      case Kind::Safetensors: readSafetensors(bytes, file); break;
    }
    return file;
  });
}

bool isNamedAsTensors(const fs::path& path) { return kindByName(path).has_value(); }

void checkWritable(const fs::path& path, const std::vector<Port>& ports) {
  const Kind kind = kindToWrite(path);
  if (kind == Kind::Npy && ports.size() != 1) {
    throw UserError("{}: an .npy file holds one tensor, and there are {}; use .npz", path.string(),
                    ports.size());
  }
  for (const Port& port : ports) {
    if (std::ranges::count(ports, port.name, &Port::name) > 1) {
      throw UserError("{}: several outputs are named '{}'; export again, which names them apart",
                      path.string(), port.name);
    }
    if (kind != Kind::Safetensors && !numpyHas(port.dtype)) {
      throw UserError("{}: '{}' is {}, which NumPy does not have; use .safetensors", path.string(),
                      port.name, name(port.dtype));
    }
  }
}

void writeTensors(const fs::path& path, const std::vector<Argument>& tensors) {
  withErrorContext(path.string(), [&] {
    switch (kindToWrite(path)) {
      case Kind::Npy: {
        const Tensor& tensor = tensors.at(0).tensor;
        support::replaceWithFile(path, {bytesOf(npyHeader(tensor)), rowMajorCopy(tensor)},
                                 /*executable=*/false);
        break;
      }
      case Kind::Npz:
        support::replaceThrough(path, [&](const fs::path& staged) { writeNpz(staged, tensors); });
        break;
      case Kind::Safetensors: writeSafetensors(path, tensors); break;
    }
  });
}

std::vector<std::byte> rowMajorCopy(const Tensor& tensor) {
  std::vector<std::byte> bytes(loader::denseBytes(tensor.raw()));
  support::ThreadPool alone(1);
  loader::copyTensor(Tensor::view(bytes.data(), tensor.dtype(), tensor.shape()).raw(), tensor.raw(),
                     alone);
  return bytes;
}

}  // namespace aotc::diagnostics
