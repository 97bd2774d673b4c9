#pragma once

#include <string>
#include <vector>

namespace aotc::packager {

/// Links object files into a shared library with no dependencies, and returns its bytes.
std::string link(const std::vector<std::string>& objects);

}  // namespace aotc::packager
