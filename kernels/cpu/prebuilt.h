// The microkernels that most models need. They depend on no model, so they are compiled when aotc
// is built, by prebuild.cpp.
#pragma once

#include <string_view>

namespace aotc::kernels {

/// The object file that defines the symbol, just as its job would make it. Empty if there is none.
std::string_view prebuiltObject(std::string_view symbol);

}  // namespace aotc::kernels
