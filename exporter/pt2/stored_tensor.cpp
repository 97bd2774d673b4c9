#include "exporter/pt2/stored_tensor.h"

#include <algorithm>
#include <array>

#include "loader/format/dtypes.h"
#include "support/compiler_error.h"

namespace aotc::exporter {

void checkBounds(const StoredTensor& tensor) {
  const auto isNegative = [](int64_t n) { return n < 0; };
  if (tensor.shape.size() > kHighestRank || tensor.strides.size() != tensor.shape.size() ||
      tensor.offset < 0 || std::ranges::any_of(tensor.shape, isNegative) ||
      std::ranges::any_of(tensor.strides, isNegative)) {
    throw UserError("its sizes, strides or offset are invalid");
  }
  if (std::ranges::find(tensor.shape, 0) != tensor.shape.end()) return;
  if (tensor.storage.data.empty()) {
    throw UserError(
        "it has no data, as when a model is built on the meta device or from fake tensors\n"
        "  help: load the real weights, then export again");
  }
  const auto available = static_cast<int64_t>(tensor.storage.data.size()) / byteSize(tensor.dtype);
  __int128 last = tensor.offset;
  for (size_t d = 0; d < tensor.shape.size() && last < available; ++d) {
    last += static_cast<__int128>(tensor.shape[d] - 1) * tensor.strides[d];
  }
  if (last >= available) {
    throw UserError("it reaches past the end of its storage of {} bytes: the archive is damaged",
                    tensor.storage.data.size());
  }
}

Bytes aligned(Bytes bytes) {
  if (reinterpret_cast<uintptr_t>(bytes.data.data()) % alignof(double) == 0) return bytes;
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.data.begin(), bytes.data.end());
  return {*copy, copy};
}

ir::DType dtypeOf(const Json& number) {
  if (const auto* known = loader::findDType(&loader::DTypeInfo::pt2, number.integer())) {
    return static_cast<ir::DType>(known->number);
  }
  throw UserError(
      "the dtype numbered {} is not supported\n  help: use bool, integer, float8, float16, "
      "bfloat16, float32 or float64 tensors, then export again",
      number.integer());
}

std::string_view layoutName(const Json& number) {
  constexpr std::array kNames = {"sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr",
                                 "sparse_bsc", "mkldnn",     "strided"};
  if (number.integer() < 1 || number.integer() > std::ssize(kNames)) {
    throw UserError("the layout numbered {} is not known", number.integer());
  }
  return kNames.at(number.integer() - 1);
}

void checkStrided(const Json& meta) {
  if (const std::string_view layout = layoutName(meta["layout"]); layout != "strided") {
    throw UserError("the layout {} is not supported\n  help: use dense tensors, then export again",
                    layout);
  }
  const size_t rank = meta["sizes"].array().size();
  if (rank > kHighestRank) throw UserError("its rank is {}; the limit is {}", rank, kHighestRank);
  if (meta["strides"].array().size() != rank) {
    throw UserError("it has {} sizes but {} strides", rank, meta["strides"].array().size());
  }
}

}  // namespace aotc::exporter
