// Complex numbers, which only an imported graph has. Decomposition holds each complex tensor as a
// real one with a last dimension of 2, so no kernel meets these dtypes, and `DType` does not list
// them.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "ir/graph.h"

namespace aotc::ir {

inline constexpr DType kComplex32{14};
inline constexpr DType kComplex64{15};
inline constexpr DType kComplex128{16};

inline bool isComplex(DType dtype) { return dtype >= kComplex32; }

/// The dtype of the real and the imaginary part; for a real dtype, itself.
inline DType partOf(DType dtype) {
  if (dtype == kComplex32) return DType::F16;
  if (dtype == kComplex64) return DType::F32;
  return dtype == kComplex128 ? DType::F64 : dtype;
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
