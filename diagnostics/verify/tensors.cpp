#include "diagnostics/verify/tensors.h"

#include <cmath>
#include <cstring>
#include <random>

#include "diagnostics/tensor_files/elements.h"
#include "diagnostics/tensor_files/tensor_file.h"
#include "loader/runtime/checkpoint.h"
#include "loader/runtime/tensor.h"
#include "support/file.h"

namespace aotc::diagnostics::verify {
namespace {

template <typename Test>
bool hasFloat(const Tensor& tensor, const Test& test) {
  if (!isFloat(tensor.dtype())) return false;
  const Numbers numbers(tensor);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (test(numbers[i])) return true;
  }
  return false;
}

}  // namespace

Tensor copyOf(const aotc_tensor& tensor) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(loader::denseBytes(tensor));
  const auto shape = loader::shapeOf(tensor);
  Tensor copy = Tensor::share(std::shared_ptr<std::byte>(bytes, bytes->data()),
                              detail::fromC(tensor.dtype), {shape.begin(), shape.end()});
  support::ThreadPool alone(1);
  loader::copyTensor(copy.raw(), tensor, alone);
  return copy;
}

bool isSame(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && loader::sameElements(a.raw(), b.raw());
}

bool isFloat(DType dtype) {
  const uint8_t code = detail::toC(dtype).code;
  return code == AOTC_FLOAT || code == AOTC_BFLOAT;
}

std::string typeOf(const Tensor& tensor) { return loader::describe(tensor.raw()); }

Numbers::Numbers(const Tensor& tensor)
    : data_(loader::firstElement(tensor.raw())),
      size_(tensor.numel()),
      read_(readerOf(tensor.dtype())) {}

Tensors noiseForBlankState(const Tensors& state, const std::set<std::string>& keys) {
  Tensors noise;
  for (const std::string& key : keys) {
    const auto found = state.find(key);
    if (found == state.end() || !isFloat(found->second.dtype())) continue;
    const Tensor copy = copyOf(found->second.raw());
    const std::span bytes(static_cast<uint8_t*>(copy.raw().data), loader::denseBytes(copy.raw()));
    if (std::ranges::any_of(bytes, [](uint8_t byte) { return byte != 0; })) continue;
    // Embedded tests depend on these numbers. Each is a sign, an exponent of -1 and any fraction.
    const size_t size = copy.raw().dtype.bits / 8;
    const DType dtype = copy.dtype();
    const int fractionBits = dtype == DType::Float64   ? 52
                             : dtype == DType::Float32 ? 23
                             : dtype == DType::Float16 ? 10
                                                       : 7;
    const uint64_t sign = uint64_t{1} << (8 * size - 1);
    const uint64_t unit = uint64_t{1} << fractionBits;
    std::seed_seq seed(key.begin(), key.end());
    std::mt19937_64 random(seed);
    for (size_t at = 0; at < bytes.size(); at += size) {
      const uint64_t bits = (random() & (sign | (unit - 1))) | (sign / 2 - 2 * unit);
      std::memcpy(&bytes[at], &bits, size);
    }
    noise.emplace(key, copy);
  }
  return noise;
}

Tensors countsForBlankState(const Tensors& state, const std::set<std::string>& keys,
                            uint8_t count) {
  Tensors counts;
  for (const std::string& key : keys) {
    const auto found = state.find(key);
    if (found == state.end() || isFloat(found->second.dtype())) continue;
    const Tensor copy = copyOf(found->second.raw());
    const std::span bytes(static_cast<uint8_t*>(copy.raw().data), loader::denseBytes(copy.raw()));
    if (std::ranges::any_of(bytes, [](uint8_t byte) { return byte != 0; })) continue;
    const size_t size = copy.raw().dtype.bits / 8;
    for (size_t i = 0; i * size < bytes.size(); ++i) {
      if (i % 3 != 2) bytes[i * size] = copy.dtype() == DType::Bool ? 1 : count;
    }
    counts.emplace(key, copy);
  }
  return counts;
}

bool hasNan(const Tensor& tensor) {
  return hasFloat(tensor, [](double x) { return std::isnan(x); });
}

bool hasInfinity(const Tensor& tensor) {
  return hasFloat(tensor, [](double x) { return std::isinf(x); });
}

Tensors unpack(support::Bytes file, const std::shared_ptr<const void>& owner) {
  Tensors tensors;
  for (const loader::SavedTensor& saved : loader::parseSafetensors(file)) {
    tensors.emplace(saved.name, Tensor::share(std::shared_ptr<const std::byte>(owner, saved.data),
                                              detail::fromC(saved.dtype), saved.shape));
  }
  return tensors;
}

Tensors readFile(const std::filesystem::path& path) {
  const auto file = std::make_shared<support::Mapping>(contentsOf(support::openToRead(path)));
  return unpack(file->bytes(), file);
}

void writeFile(const std::filesystem::path& path, const Tensors& tensors) {
  std::vector<Argument> named;
  for (const auto& [key, tensor] : tensors) named.emplace_back(key, tensor);
  writeTensors(path, named);
}

}  // namespace aotc::diagnostics::verify
