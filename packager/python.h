#pragma once

#include <string>

namespace aotc::packager {

/// AOTC_PYTHON, which the Python package sets for the compiler that it starts. Failing that, the
/// Python of the environment into which this program was installed, or else the one on the path.
std::string findPython();

}  // namespace aotc::packager
