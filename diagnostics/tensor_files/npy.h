// NumPy's file of one array. Failures throw UserError.
#pragma once

#include <aotc/tensor.h>

#include <string>
#include <string_view>

#include "exporter/pt2/zip.h"

namespace aotc::diagnostics {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The result is read-only, and shares the ownership of `file` or of a copy.
Tensor readNpy(const exporter::Bytes& file);

bool numpyHas(DType dtype);
/// What comes before the elements, which follow in row-major order.
std::string npyHeader(const Tensor& tensor);

}  // namespace aotc::diagnostics
