#include "exporter/pt2/stored_tensor.h"

#include <algorithm>
#include <array>

#include "ir/complex.h"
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
  using enum ir::DType;
  const auto lacking = [](std::string_view name) {
    return UserError(
        "the dtype {} is not supported\n  help: use bool, integer, float16, bfloat16, float32 or "
        "float64 tensors, then export again",
        name);
  };
  switch (number.integer()) {
    case 1: return U8;
    case 2: return I8;
    case 3: return I16;
    case 4: return I32;
    case 5: return I64;
    case 6: return F16;
    case 7: return F32;
    case 8: return F64;
    case 9: return ir::kComplex32;
    case 10: return ir::kComplex64;
    case 11: return ir::kComplex128;
    case 12: return Bool;
    case 13: return BF16;
    case 28: return U16;
    case 29: throw lacking("float8_e4m3fn");
    case 30: throw lacking("float8_e5m2");
    case 31: throw lacking("float8_e4m3fnuz");
    case 32: throw lacking("float8_e5m2fnuz");
    case 33: throw lacking("float8_e8m0fnu");
    case 34: return U32;
    case 35: return U64;
    default: throw lacking(fmt::format("numbered {}", number.integer()));
  }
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
