// How the loader, and all that it links, reports failure. The C API turns these into `aotc_error`
// objects.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace aotc::support {

/// Has the values of `aotc_code`.
enum class Code : uint8_t {
  BadInput = 1,
  Incompatible,
  Corrupt,
  OutOfMemory,
  Device,
  Internal,
  Io,
  Cancelled,
  DeadlineExceeded
};

/// Joins strings and integers.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<typename Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(Code code, const Parts&... parts)
      : std::runtime_error(concat(parts...)), code_(code) {}

  Code code() const { return code_; }

 private:
  Code code_;
};

}  // namespace aotc::support
