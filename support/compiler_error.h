// How the compiler reports failure.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "support/error.h"

namespace aotc {

/// Something that the user can mend. The message says where, what and what to do next.
class UserError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit UserError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}

  /// Starts the message with `context`.
  void addContext(std::string_view context) {
    std::runtime_error::operator=(std::runtime_error(fmt::format("{}: {}", context, what())));
  }
};

/// One node of the exported graph is at fault.
class NodeError : public UserError {
 public:
  template <typename... Args>
  NodeError(const std::string& node, fmt::format_string<Args...> format, Args&&... args)
      : UserError(format, std::forward<Args>(args)...), node_(node) {}

  std::string node() const { return node_.what(); }

 private:
  /// A string whose copying cannot throw, as an exception's must not.
  std::runtime_error node_;
};

/// Some use of an operator, such as "aten.as_strided", cannot be compiled.
class OperatorError : public UserError {
 public:
  template <typename... Args>
  OperatorError(std::string_view op, fmt::format_string<Args...> format, Args&&... args)
      : UserError(format, std::forward<Args>(args)...), op_(std::string(op)) {}

  std::string op() const { return op_.what(); }

 private:
  std::runtime_error op_;
};

/// A fault of the compiler itself.
class InternalError : public std::logic_error {
 public:
  template <typename... Args>
  explicit InternalError(fmt::format_string<Args...> format, Args&&... args)
      : std::logic_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Runs `body`, and starts the message of any UserError with `context`, unless that is empty.
/// The error keeps its type. A support::Error becomes a UserError, unless the fault is ours.
template <typename Body>
decltype(auto) withErrorContext(std::string_view context, const Body& body) {
  try {
    return body();
  } catch (UserError& error) {
    if (!context.empty()) error.addContext(context);
    throw;
  } catch (const support::Error& error) {
    if (error.code() == support::Code::Internal) throw;
    throw UserError("{}{}{}", context, context.empty() ? "" : ": ", error.what());
  }
}

}  // namespace aotc
