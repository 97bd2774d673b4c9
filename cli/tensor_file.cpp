#include "cli/tensor_file.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "loader/checkpoint.h"
#include "loader/error.h"
#include "loader/file.h"
#include "loader/tensor.h"

namespace aotc::cli {
namespace {

namespace fs = std::filesystem;
using loader::bytesOf;

enum class Kind { Npy, Npz, Safetensors };

Kind kindOf(const fs::path& path) {
  if (path.extension() == ".npy") return Kind::Npy;
  if (path.extension() == ".npz") return Kind::Npz;
  if (path.extension() == ".safetensors") return Kind::Safetensors;
  throw UserError("{}: a tensor file must end in .npz, .npy or .safetensors", path.string());
}

struct Spelling {
  DType dtype;
  std::string_view numpy;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {DType::Bool, "|b1"},
    {DType::UInt8, "|u1"},
    {DType::UInt16, "<u2"},
    {DType::UInt32, "<u4"},
    {DType::UInt64, "<u8"},
    {DType::Int8, "|i1"},
    {DType::Int16, "<i2"},
    {DType::Int32, "<i4"},
    {DType::Int64, "<i8"},
    {DType::Float16, "<f2"},
    {DType::Float32, "<f4"},
    {DType::Float64, "<f8"},
});

DType dtypeNamed(std::string_view descr) {
  const auto* found = std::ranges::find(kSpellings, descr, &Spelling::numpy);
  if (found != kSpellings.end()) return found->dtype;
  throw UserError("the dtype '{}' is not supported{}", descr,
                  descr.starts_with('>') ? ", as it is big-endian" : "");
}

/// Empty for a dtype that NumPy does not have.
std::string_view numpyName(DType dtype) {
  const auto* found = std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  return found != kSpellings.end() ? found->numpy : "";
}

/// Removes the first `size` bytes of `rest`, and returns them.
std::string_view take(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) throw UserError("the file is truncated");
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint64_t takeNumber(std::string_view& rest, size_t size) {
  uint64_t number = 0;
  std::memcpy(&number, take(rest, size).data(), size);
  return number;
}

Tensor viewOf(std::string_view data, DType dtype, const Shape& shape, bool columnMajor) {
  const void* first = loader::bytesOf(data).data();
  const Tensor rowMajor = Tensor::view(first, dtype, shape);
  if (const char* fault = loader::faultOf(rowMajor.raw())) {
    throw UserError("a tensor is malformed: {}", fault);
  }
  if (const size_t size = loader::denseBytes(rowMajor.raw()); size != data.size()) {
    throw UserError("{} needs {} bytes, but has {}", loader::describe(rowMajor.raw()), size,
                    data.size());
  }
  if (!columnMajor) return rowMajor;
  const Tensor reversed = Tensor::view(first, dtype, {shape.rbegin(), shape.rend()});
  return Tensor::view(first, dtype, shape,
                      {reversed.strides().rbegin(), reversed.strides().rend()});
}

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The text of a Python dictionary, from the value of `key` onwards.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) throw UserError("the header has no {}", key);
  return header.substr(start);
}

Shape parseTuple(std::string_view text) {
  if (take(text, 1) != "(") throw UserError("the header's shape is not a tuple");
  Shape shape;
  while (true) {
    take(text, text.find_first_not_of(", "));
    if (text.front() == ')') return shape;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc()) throw UserError("the header's shape is malformed");
    take(text, end - text.begin());
  }
}

Tensor readNpy(std::string_view file) {
  if (!file.starts_with(kNpyMagic)) throw UserError("this is not NumPy's format");
  take(file, kNpyMagic.size());
  const bool isFirstVersion = take(file, 2).front() == 1;
  const std::string_view header = take(file, takeNumber(file, isFirstVersion ? 2 : 4));
  const std::string_view descr = valueOf(header, "'descr'").substr(1);
  return viewOf(file, dtypeNamed(descr.substr(0, descr.find('\''))),
                parseTuple(valueOf(header, "'shape'")),
                valueOf(header, "'fortran_order'").starts_with("True"));
}

std::string npyHeader(const Tensor& tensor) {
  constexpr size_t kPreamble = kNpyMagic.size() + 4;
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 numpyName(tensor.dtype()), fmt::join(tensor.shape(), ", "),
                                 tensor.shape().size() == 1 ? "," : "");
  text.resize(loader::roundUp(kPreamble + text.size() + 1, 64) - kPreamble, ' ');
  text.back() = '\n';
  return loader::concat(
      kNpyMagic,
      std::string{1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)}, text);
}

void readNpz(const exporter::Bytes& bytes, TensorFile& file) {
  const exporter::Zip zip(bytes);
  const auto add = [&](const std::string& entry, std::string name) {
    const exporter::Bytes contents = zip.read(entry);
    file.storage.push_back(contents.owner);
    try {
      file.tensors.emplace_back(std::move(name), readNpy(contents.text()));
    } catch (const UserError& error) {
      throw UserError("{}: {}", entry, error.what());
    }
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
  const auto check = [](bool succeeded) {
    if (!succeeded) loader::throwErrno("write it");
  };
  const auto close = [](void* zip) { return zipClose(zip, nullptr); };
  std::unique_ptr<void, decltype(close)> zip(zipOpen64(path.c_str(), APPEND_STATUS_CREATE));
  check(zip != nullptr);
  for (const auto& [name, tensor] : tensors) {
    const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    check(zipOpenNewFileInZip64(zip.get(), (name + ".npy").c_str(), &info, nullptr, 0, nullptr, 0,
                                nullptr, /*method=*/0, /*level=*/0, /*zip64=*/1) == ZIP_OK);
    const std::string header = npyHeader(tensor);
    const std::vector<std::byte> data = rowMajorCopy(tensor);
    for (const loader::Bytes piece : {bytesOf(header), loader::Bytes(data)}) {
      for (size_t at = 0; at < piece.size(); at += kLargestWrite) {
        const auto size = static_cast<unsigned>(std::min(kLargestWrite, piece.size() - at));
        check(zipWriteInFileInZip(zip.get(), &piece[at], size) == ZIP_OK);
      }
    }
    check(zipCloseFileInZip(zip.get()) == ZIP_OK);
  }
  check(close(zip.release()) == ZIP_OK);
}

void readSafetensors(loader::Bytes bytes, TensorFile& file) {
  for (const loader::SavedTensor& saved : loader::parseSafetensors(bytes)) {
    file.tensors.emplace_back(saved.name,
                              Tensor::view(saved.data, detail::fromC(saved.dtype), saved.shape));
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
  text.resize(loader::roundUp(text.size(), 8), ' ');
  const uint64_t textSize = text.size();
  loader::Pieces pieces = {std::as_bytes(std::span(&textSize, 1)), bytesOf(text)};
  pieces.insert(pieces.end(), data.begin(), data.end());
  loader::replaceWithFile(path, pieces, /*executable=*/false);
}

}  // namespace

TensorFile readTensors(const fs::path& path) {
  exporter::Bytes bytes;
  try {
    bytes = exporter::mapFile(path);
  } catch (const UserError& error) {
    throw UserError("{}: {}", path.string(), error.what());
  }
  return parseTensors(path, bytes);
}

TensorFile parseTensors(const fs::path& path, const exporter::Bytes& bytes) {
  const Kind kind = kindOf(path);
  try {
    TensorFile file{.storage = {bytes.owner}};
    switch (kind) {
      case Kind::Npy: file.tensors.emplace_back(readNpy(bytes.text())); break;
      case Kind::Npz: readNpz(bytes, file); break;
      case Kind::Safetensors: readSafetensors(bytes.data, file); break;
    }
    return file;
  } catch (const loader::Error& error) {
    throw UserError("{}: {}", path.string(), error.what());
  } catch (const UserError& error) {
    throw UserError("{}: {}", path.string(), error.what());
  }
}

void checkWritable(const fs::path& path, const std::vector<Port>& ports) {
  const Kind kind = kindOf(path);
  if (fs::is_directory(path)) throw UserError("{}: this is a directory", path.string());
  if (kind == Kind::Npy && ports.size() != 1) {
    throw UserError("{}: an .npy file holds one tensor, and there are {}; use .npz", path.string(),
                    ports.size());
  }
  for (const Port& port : ports) {
    if (kind != Kind::Safetensors && numpyName(port.dtype).empty()) {
      throw UserError("{}: '{}' is {}, which NumPy does not have; use .safetensors", path.string(),
                      port.name, name(port.dtype));
    }
  }
}

void writeTensors(const fs::path& path, const std::vector<Argument>& tensors) {
  try {
    switch (kindOf(path)) {
      case Kind::Npy: {
        const Tensor& tensor = tensors.at(0).tensor;
        loader::replaceWithFile(path, {bytesOf(npyHeader(tensor)), rowMajorCopy(tensor)},
                                /*executable=*/false);
        break;
      }
      case Kind::Npz: writeNpz(path, tensors); break;
      case Kind::Safetensors: writeSafetensors(path, tensors); break;
    }
  } catch (const loader::Error& error) {
    throw UserError("{}: {}", path.string(), error.what());
  }
}

std::vector<std::byte> rowMajorCopy(const Tensor& tensor) {
  std::vector<std::byte> bytes(loader::denseBytes(tensor.raw()));
  loader::ThreadPool alone(1);
  loader::copyTensor(Tensor::view(bytes.data(), tensor.dtype(), tensor.shape()).raw(), tensor.raw(),
                     alone);
  return bytes;
}

}  // namespace aotc::cli
