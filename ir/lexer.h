// The tokens of IR text. Private to the parser.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace aotc::ir {

struct Token {
  enum class Kind : uint8_t {
    Word,    ///< May hold dots, as "aten.add.Tensor" does.
    Tensor,  ///< With its "%".
    Integer,
    Real,
    String,  ///< With its quotes.
    Punctuation,
    End,
  };
  Kind kind;
  std::string_view text;
  int line;
  int column;
};

/// A cursor over the tokens of a text, which must outlive it. Errors are UserErrors that start with
/// the line and column.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  const Token& peek(size_t ahead = 0) const;
  bool sees(std::string_view text, size_t ahead = 0) const { return peek(ahead).text == text; }
  /// Whether the next token is on the line of the one before it.
  bool continuesLine() const;

  const Token& next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  /// `what` names the kind in an error, as in "a tensor".
  const Token& expect(Token::Kind kind, std::string_view what);

  /// These two take a minus sign.
  int64_t integer();
  double real();
  std::string string();

  /// Calls `item` for each of a list separated by commas, and takes the closing token.
  template <typename F>
  void list(std::string_view close, const F& item) {
    while (!accept(close)) {
      item();
      if (!sees(close)) expect(",");
    }
  }

  size_t position() const { return position_; }
  void seek(size_t position) { position_ = position; }

  [[noreturn]] static void fail(const Token& at, std::string_view problem);
  /// Fails at the next token, which is not `what` was expected.
  [[noreturn]] void unexpected(std::string_view what) const;

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
};

}  // namespace aotc::ir
