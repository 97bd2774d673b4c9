// The elements of a dense tensor, whatever its dtype.
#pragma once

#include <aotc/tensor.h>

#include <cstddef>
#include <string>

namespace aotc::diagnostics {

using ElementReader = double (*)(const std::byte* data, size_t index);
ElementReader readerOf(DType dtype);

/// An integer in full, and a float to six digits.
std::string formatElement(DType dtype, const std::byte* data, size_t index);

}  // namespace aotc::diagnostics
