// Tensors as an archive stores them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "exporter/pt2/json.h"
#include "exporter/pt2/zip.h"
#include "ir/dtype.h"

namespace aotc::exporter {

constexpr size_t kHighestRank = 32;

/// A view of a storage, which other tensors may share. Strides and the offset count elements.
struct StoredTensor {
  ir::DType dtype = ir::DType::F32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  Bytes storage;
};

/// Throws UserError unless every element lies inside the storage.
void checkBounds(const StoredTensor& tensor);

/// The same bytes, copied only if they are not aligned for every dtype.
Bytes aligned(Bytes bytes);

/// The dtype with this number in the archive's schema. Throws UserError for those that we lack.
ir::DType dtypeOf(const Json& number);
/// The name of a layout, such as "strided".
std::string_view layoutName(const Json& number);
/// Throws UserError unless a TensorMeta record is strided, with a stride for each of at most
/// `kHighestRank` dimensions.
void checkStrided(const Json& meta);

}  // namespace aotc::exporter
