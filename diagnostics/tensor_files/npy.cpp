#include "diagnostics/tensor_files/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "loader/format/dtypes.h"
#include "loader/runtime/tensor.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::diagnostics {
namespace {

using loader::DTypeInfo;

/// Empty if NumPy lacks it.
std::string_view codeOf(DType dtype) { return loader::findDType(detail::toC(dtype))->numpy; }

[[noreturn]] void refuse(std::string_view contents, std::string_view help) {
  throw UserError("the array holds {}\n  help: {}", contents, help);
}

DType dtypeCoded(std::string_view code) {
  if (const DTypeInfo* known = loader::findDType(&DTypeInfo::numpy, code)) {
    return detail::fromC(known->as<aotc_dtype>());
  }
  switch (code.empty() ? '?' : code.front()) {
    case 'O':
      refuse("pickled Python objects, such as a dict or rows of unequal length",
             "save plain arrays of numbers; for a dict, use np.savez(file, **arrays)");
    case 'S':
    case 'U': refuse("strings", "a model takes numbers; tokenize or parse them first");
    case 'M':
    case 'm': refuse("dates or times", "convert them with astype(\"int64\")");
    case 'c': refuse("complex numbers", "pass their real and imaginary parts as real tensors");
    case 'V':
      refuse("raw bytes, as NumPy saves bfloat16", "save it with safetensors.torch.save_file");
    default:
      refuse(fmt::format("the dtype '{}', which no model takes", code),
             "convert it with astype(\"float32\"), or to the dtype that `aotc inspect` shows");
  }
}

/// Removes the first `size` bytes of `rest`, and returns them.
std::string_view take(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) throw UserError("the file is truncated\n  help: save or copy it again");
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

/// The text of a Python dictionary, from the value of `key` onwards. It is never empty.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) throw UserError("the header has no '{}'", key);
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

struct Header {
  DType dtype;
  bool isBigEndian;
  Shape shape;
  bool isColumnMajor;
};

Header takeHeader(std::string_view& file) {
  if (!file.starts_with(kNpyMagic)) throw UserError("this is not a NumPy array");
  take(file, kNpyMagic.size());
  const int version = static_cast<uint8_t>(take(file, 2).front());
  if (version < 1 || version > 3) {
    throw UserError("it has version {} of the .npy format, and aotc reads 1 to 3", version);
  }
  uint32_t length = 0;
  std::ranges::copy(take(file, version == 1 ? 2 : 4), reinterpret_cast<char*>(&length));
  const std::string_view text = take(file, length);

  std::string_view type = valueOf(text, "descr");
  const char quote = take(type, 1).front();
  if (quote == '[') {
    refuse("records with named fields", "save each input as an array of its own, with np.savez");
  }
  const bool isBigEndian = type.starts_with('>');
  if (type.find_first_of("<>|=") == 0) take(type, 1);
  return {dtypeCoded(type.substr(0, type.find(quote))), isBigEndian,
          parseTuple(valueOf(text, "shape")), valueOf(text, "fortran_order").starts_with("True")};
}

void checkSize(const aotc_tensor& tensor, std::string_view data) {
  if (const char* fault = loader::faultOf(tensor)) {
    throw UserError("the array is malformed: {}", fault);
  }
  const size_t size = loader::denseBytes(tensor);
  if (size == data.size()) return;
  if (size < data.size() && data.substr(size).starts_with(kNpyMagic)) {
    throw UserError("it has several arrays, one after another\n  help: save them with np.savez");
  }
  throw UserError("the file is {}: {} needs {} bytes, but has {}\n  help: save or copy it again",
                  size > data.size() ? "truncated" : "damaged", loader::describe(tensor), size,
                  data.size());
}

std::shared_ptr<const void> reverseEach(std::string_view data, size_t step) {
  const auto copy = std::make_shared<std::string>(data);
  for (char* at = copy->data(); at != copy->data() + copy->size(); at += step) {
    std::reverse(at, at + step);
  }
  return {copy, copy->data()};
}

}  // namespace

Tensor readNpy(const exporter::Bytes& file) {
  std::string_view data = file.text();
  const auto [dtype, isBigEndian, shape, isColumnMajor] = takeHeader(data);
  const Tensor rowMajor = Tensor::view(static_cast<const void*>(data.data()), dtype, shape);
  checkSize(rowMajor.raw(), data);
  const std::shared_ptr<const void> elements =
      isBigEndian ? reverseEach(data, rowMajor.raw().dtype.bits / 8)
                  : std::shared_ptr<const void>(file.owner, rowMajor.bytes());
  if (!isColumnMajor) return Tensor::share(elements, dtype, shape);
  const Tensor reversed = Tensor::share(elements, dtype, {shape.rbegin(), shape.rend()});
  return Tensor::share(elements, dtype, shape,
                       {reversed.strides().rbegin(), reversed.strides().rend()});
}

bool numpyHas(DType dtype) { return !codeOf(dtype).empty(); }

std::string npyHeader(const Tensor& tensor) {
  constexpr size_t kPreamble = kNpyMagic.size() + 4;
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  tensor.raw().dtype.bits == 8 ? '|' : '<', codeOf(tensor.dtype()),
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  text.resize(support::roundUp(kPreamble + text.size() + 1, 64) - kPreamble, ' ');
  text.back() = '\n';
  return support::concat(
      kNpyMagic,
      std::string{1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)}, text);
}

}  // namespace aotc::diagnostics
