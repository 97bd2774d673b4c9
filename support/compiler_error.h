// How the compiler reports failure.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace aotc {

/// Something that the user can mend. The message says where, what and what to do next.
class UserError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit UserError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// A fault of the compiler itself.
class InternalError : public std::logic_error {
 public:
  template <typename... Args>
  explicit InternalError(fmt::format_string<Args...> format, Args&&... args)
      : std::logic_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Runs `body`, and starts the message of any UserError with `context`, unless that is empty.
template <typename Body>
decltype(auto) withErrorContext(std::string_view context, const Body& body) {
  try {
    return body();
  } catch (const UserError& error) {
    if (context.empty()) throw;
    throw UserError("{}: {}", context, error.what());
  }
}

}  // namespace aotc
