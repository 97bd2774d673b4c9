// The Python expressions that archives hold: sympy's reprs, range keys and guards.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace aotc::exporter {

struct Syntax {
  enum class Kind : uint8_t {
    Number,
    String,
    Name,
    Attribute,  ///< `operands[0].text`.
    Subscript,  ///< `operands[0][operands[1]]`.
    Call,       ///< `operands[0](operands[1], ...)`, without its keyword arguments.
    Operator,   ///< `text` names it as Python's `operator` module does: "add", "le", "not_".
  };
  Kind kind;
  std::string text;
  std::vector<Syntax> operands;
  int height = 1;
};

/// Throws UserError if the text is malformed, is nested more than 200 deep, or uses syntax other
/// than the above. `a if c else b` becomes the operator "where" of c, a and b.
Syntax parsePython(std::string_view text);

}  // namespace aotc::exporter
