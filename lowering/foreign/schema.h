// Operators' schemas, in torch's notation, with their tags after a bar:
//
//   ns::rotate.out(Tensor x, int steps=1, *, Tensor(a!) out) -> () | needs_contiguous_strides
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lowering/names.h"

namespace aotc::lowering::foreign {

using Layout = prim::Foreign::Layout;

/// Such as "needs_exact_strides".
std::string_view tagOf(Layout layout);

/// A parameter or a result.
struct Slot {
  std::string name;
  /// With no annotation, brackets or question mark, such as "Tensor".
  std::string type;
  bool isList = false;
  /// For a type such as `int[2]`.
  size_t length = 0;
  /// The set of aliases that it is in, such as "a", if it is in one.
  std::optional<std::string> alias;
  bool isWritten = false;
  std::optional<std::string> defaultText;
};

struct Schema {
  /// As a node has it, such as "ns.rotate.out".
  std::string name;
  /// Without the tags.
  std::string text;
  std::vector<Slot> parameters;
  std::vector<Slot> results;
  std::vector<std::string> tags;
  Layout layout = Layout::Exact;

  bool hasTag(std::string_view tag) const;
  /// What `parseSchema` takes.
  std::string line() const;
};

using Schemas = std::map<std::string, Schema, std::less<>>;

/// These three throw UserError if the text is malformed.
Schema parseSchema(std::string_view line);
/// One to a line. Empty lines, and those that start with `#`, are skipped.
std::vector<Schema> parseSchemas(std::string_view text);
/// None if the parameter has no default.
std::optional<Arg> defaultOf(const Slot& parameter);

}  // namespace aotc::lowering::foreign
