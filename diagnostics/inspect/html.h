#pragma once

#include <fmt/format.h>

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>
#include <string>
#include <string_view>
#include <type_traits>

#include "diagnostics/inspect/wording.h"

namespace aotc::diagnostics::inspect {

/// Markup. Only a literal is taken as it is: every other text that enters is escaped.
class Html {
 public:
  /// `format` is markup with a "{}" for each number, text or `Html`.
  template <typename... Args>
  Html& add(fmt::format_string<std::conditional_t<std::is_arithmetic_v<Args>, Args, std::string>...>
                format,
            const Args&... args) {
    fmt::format_to(std::back_inserter(markup_), format, escaped(args)...);
    return *this;
  }

  const std::string& markup() const { return markup_; }

 private:
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  static Number escaped(Number number) {
    return number;
  }
  static std::string escaped(const Html& html) { return html.markup_; }
  static std::string escaped(std::string_view text) {
    std::string result;
    llvm::raw_string_ostream stream(result);
    llvm::printHTMLEscaped(printable(text), stream);
    return result;
  }

  std::string markup_;
};

}  // namespace aotc::diagnostics::inspect
