#include "lowering/foreign/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "ir/parsing.h"
#include "loader/format/dtypes.h"

namespace aotc::lowering::foreign {
namespace {

using ir::split;
using ir::trim;

constexpr size_t kNone = std::string_view::npos;
constexpr std::array<std::string_view, 4> kLayoutTags = {
    "needs_exact_strides", "needs_contiguous_strides", "needs_fixed_stride_order",
    "flexible_layout"};
/// The rest of `torch.Tag`. One that is not known might forbid what the compiler would do.
constexpr auto kOtherTags = std::to_array<std::string_view>(
    {"core", "cudagraph_unsafe", "data_dependent_output", "dynamic_output_shape", "generated",
     "inplace", "inplace_view", "maybe_aliasing_or_mutating", "nondeterministic_bitwise",
     "nondeterministic_seeded", "out", "out_variant", "pointwise", "pt2_compliant_tag", "reduction",
     "view_copy"});

bool isName(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_';
  });
}

std::string_view withoutComment(std::string_view line) {
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (quote == 0 && c == '#') return line.substr(0, i);
    if (quote != 0 && c == '\\') ++i;
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    }
  }
  return line;
}

std::string_view inside(std::string_view text) { return text.substr(1, text.size() - 2); }

template <typename T>
std::optional<T> numberOf(std::string_view text) {
  T number{};
  const char* end = text.data() + text.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its end is given too.
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

/// Such as "Tensor(a!)[] out=None", or a result with no name.
Slot parseSlot(std::string_view text) {
  Slot slot;
  const std::vector<std::string_view> sides = split(text, '=');
  if (sides.empty() || sides.size() > 2) throw UserError("'{}' is not a type and a name", text);
  if (sides.size() == 2) slot.defaultText = sides[1];
  std::vector<std::string_view> words = split(sides[0], ' ');
  std::erase(words, "");
  if (words.empty() || words.size() > 2) throw UserError("'{}' is not a type and a name", text);
  if (words.size() == 2) slot.name = words[1];

  const std::string_view type = words[0];
  slot.type = type.substr(0, type.find_first_of("([?!"));
  slot.isWritten = type.find('!') != kNone;
  if (const size_t open = type.find('('); open != kNone && slot.type == "Tensor") {
    slot.alias = type.substr(open + 1, type.find_first_of("! |-)", open) - open - 1);
  }
  if (const size_t open = type.rfind('['); open != kNone) {
    slot.isList = true;
    slot.length = numberOf<uint8_t>(type.substr(open + 1, type.rfind(']') - open - 1)).value_or(0);
  }
  return slot;
}

std::string nameOf(std::string_view text) {
  const size_t colons = text.find("::");
  const std::vector<std::string_view> rest =
      split(colons == kNone ? "" : text.substr(colons + 2), '.');
  if (rest.empty() || rest.size() > 2 || !isName(text.substr(0, colons)) ||
      !std::ranges::all_of(rest, isName)) {
    throw UserError("'{}' is not a name such as my_library::rotate", text);
  }
  return fmt::format("{}.{}.{}", text.substr(0, colons), rest[0],
                     rest.size() == 2 ? rest[1] : "default");
}

void readTags(std::string_view text, Schema& schema) {
  std::optional<Layout> layout;
  for (const std::string_view tag : split(text, ' ')) {
    if (tag.empty()) continue;
    const auto* found = std::ranges::find(kLayoutTags, tag);
    if (found == kLayoutTags.end() && std::ranges::count(kOtherTags, tag) == 0) {
      throw UserError("'{}' is not a tag; those for layouts are {}, and the others {}", tag,
                      fmt::join(kLayoutTags, ", "), fmt::join(kOtherTags, ", "));
    }
    schema.tags.emplace_back(tag);
    if (found == kLayoutTags.end()) continue;
    // Of several the strictest holds, as in torch.
    const auto own = static_cast<Layout>(found - kLayoutTags.begin());
    layout = std::min(own, layout.value_or(own));
  }
  schema.layout = layout.value_or(Layout::Exact);
}

std::string unquoted(std::string_view text) {
  std::string plain;
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    const bool escapes = text[i] == '\\';
    const char c = text[i += escapes ? 1 : 0];
    plain += escapes && c == 'n' ? '\n' : escapes && c == 't' ? '\t' : c;
  }
  return plain;
}

/// torch prints the values of its enumerations as numbers.
std::optional<Arg> enumerated(const std::string& type, int64_t number) {
  constexpr std::array kFormats = {"contiguous_format", "preserve_format", "channels_last",
                                   "channels_last_3d"};
  const auto at = static_cast<size_t>(number);
  if (type == "ScalarType") {
    const auto* row = std::ranges::find(loader::kDTypes, number, &loader::DTypeInfo::c10);
    if (row == loader::kDTypes.end()) return std::nullopt;
    return Arg{static_cast<DType>(row->number)};
  }
  if (type == "MemoryFormat") {
    return at < kFormats.size() ? std::optional(Arg{std::string(kFormats.at(at))}) : std::nullopt;
  }
  if (type == "Layout") return at == 0 ? std::optional(Arg{std::string("strided")}) : std::nullopt;
  return Arg{Sym(number)};
}

Arg parseDefault(const Slot& parameter, std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return {text == "True"};
  if (text.starts_with('"') || text.starts_with('\'')) return {unquoted(text)};
  if (text.starts_with('[')) {
    Arg::List items;
    for (const std::string_view item : split(inside(text), ',')) {
      items.push_back(parseDefault(parameter, item));
    }
    return {std::move(items)};
  }
  if (const std::optional<int64_t> number = numberOf<int64_t>(text)) {
    if (std::optional<Arg> value = enumerated(parameter.type, *number)) return *value;
  } else if (const std::optional<double> real = numberOf<double>(text)) {
    return {*real};
  } else if (isName(text) && (parameter.type == "MemoryFormat" || parameter.type == "Layout")) {
    return {std::string(text)};
  }
  throw UserError("the default of '{}', {}, is not understood", parameter.name, text);
}

}  // namespace

std::string_view tagOf(Layout layout) { return kLayoutTags.at(static_cast<size_t>(layout)); }

bool Schema::hasTag(std::string_view tag) const { return std::ranges::count(tags, tag) > 0; }

std::string Schema::line() const {
  return tags.empty() ? text : fmt::format("{} | {}", text, fmt::join(tags, " "));
}

Schema parseSchema(std::string_view line) {
  const std::vector<std::string_view> parts = split(line, '|');
  const std::vector<std::string_view> sides = split(parts.empty() ? "" : parts[0], '>');
  if (parts.size() > 2 || sides.size() != 2 || !sides[0].ends_with('-') || sides[1].empty() ||
      !trim(sides[0].substr(0, sides[0].size() - 1)).ends_with(')')) {
    throw UserError("expected such as `my_library::rotate(Tensor x, int steps=1) -> Tensor`");
  }
  const std::string_view call = trim(sides[0].substr(0, sides[0].size() - 1));
  const size_t open = call.find('(');
  Schema schema{.name = nameOf(trim(call.substr(0, open))), .text = std::string(parts[0])};
  for (const std::string_view text : split(inside(call.substr(open)), ',')) {
    if (text == "*" || text == "...") continue;
    schema.parameters.push_back(parseSlot(text));
    if (!isName(schema.parameters.back().name)) throw UserError("'{}' has no name", text);
  }
  const bool isTuple = sides[1].starts_with('(') && sides[1].ends_with(')');
  for (const std::string_view text : split(isTuple ? inside(sides[1]) : sides[1], ',')) {
    schema.results.push_back(parseSlot(text));
  }
  if (parts.size() == 2) readTags(parts[1], schema);
  return schema;
}

std::vector<Schema> parseSchemas(std::string_view text) {
  if (text.find('\0') != kNone) throw UserError("this is not UTF-8 text\n  help: save it as UTF-8");
  if (constexpr std::string_view kMark = "\xef\xbb\xbf"; text.starts_with(kMark))
    text.remove_prefix(kMark.size());
  std::vector<Schema> schemas;
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trim(withoutComment(text.substr(0, end)));
    text.remove_prefix(end);
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
    if (line.empty()) continue;
    try {
      schemas.push_back(parseSchema(line));
    } catch (const UserError& error) {
      throw UserError("line {}: {}", number, error.what());
    }
  }
  return schemas;
}

std::optional<Arg> defaultOf(const Slot& parameter) {
  if (!parameter.defaultText) return std::nullopt;
  return parseDefault(parameter, *parameter.defaultText);
}

}  // namespace aotc::lowering::foreign
