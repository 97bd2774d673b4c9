// Complex numbers, which only an imported graph has. Decomposition holds each complex tensor as a
// real one with a last dimension of 2, so no kernel meets these dtypes, and `DType` does not list
// them.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "ir/graph.h"
#include "loader/format/dtypes.h"

namespace aotc::ir {

constexpr DType pairOf(DType part) {
  return DType{static_cast<uint8_t>(static_cast<uint8_t>(part) | loader::kComplexBit)};
}

inline constexpr DType kComplex32 = pairOf(DType::F16);
inline constexpr DType kComplex64 = pairOf(DType::F32);
inline constexpr DType kComplex128 = pairOf(DType::F64);

inline bool isComplex(DType dtype) {
  return (static_cast<uint8_t>(dtype) & loader::kComplexBit) != 0;
}

/// The dtype of the real and the imaginary part; for a real dtype, itself.
inline DType partOf(DType dtype) {
  return DType{static_cast<uint8_t>(static_cast<uint8_t>(dtype) & ~loader::kComplexBit)};
}

/// What `torch.view_as_real` makes of a complex tensor; a real one stays as it is.
inline Tensor asReal(Tensor tensor) {
  if (!isComplex(tensor.dtype)) return tensor;
  tensor.dtype = partOf(tensor.dtype);
  tensor.shape.emplace_back(2);
  if (!tensor.traced) return tensor;
  for (Sym& stride : tensor.traced->strides) stride = stride * 2;
  tensor.traced->strides.emplace_back(1);
  tensor.traced->offset = tensor.traced->offset * 2;
  return tensor;
}

/// As an argument, a complex number is a list that no operator takes: ["complex", real, imaginary].
inline Arg complexArg(double real, double imaginary) {
  return {Arg::List{{std::string("complex")}, {real}, {imaginary}}};
}

inline std::optional<std::pair<double, double>> complexOf(const Arg& arg) {
  const auto* list = arg.getIf<Arg::List>();
  if (list == nullptr || list->size() != 3 || (*list)[0].getIf<std::string>() == nullptr ||
      (*list)[1].getIf<double>() == nullptr || (*list)[2].getIf<double>() == nullptr) {
    return std::nullopt;
  }
  return std::pair((*list)[1].get<double>(), (*list)[2].get<double>());
}

}  // namespace aotc::ir
