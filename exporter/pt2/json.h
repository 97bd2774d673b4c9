// JSON from a file that may be damaged.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace aotc::exporter {

/// An immutable JSON value. An accessor throws UserError if the value is of another type.
class Json {
 public:
  using Array = std::vector<Json>;
  using Member = std::pair<std::string, Json>;
  /// Sorted by key.
  using Object = std::vector<Member>;

  static constexpr size_t kDeepestNesting = 256;
  static constexpr size_t kMostValues = size_t{1} << 20;

  /// Throws UserError if the text is malformed or nested too deeply, or has too many values.
  static Json parse(std::string_view text, size_t mostValues = kMostValues);
  static bool isValid(std::string_view text);
  /// `text` as a JSON string.
  static std::string quote(std::string_view text);

  bool isNull() const { return std::holds_alternative<std::monostate>(content_); }
  bool isInteger() const { return std::holds_alternative<int64_t>(content_); }
  bool isString() const { return std::holds_alternative<std::string>(content_); }
  bool isArray() const { return std::holds_alternative<Array>(content_); }
  bool isObject() const { return std::holds_alternative<Object>(content_); }

  bool boolean() const;
  int64_t integer() const;
  /// Also takes integers, and the strings "Infinity", "-Infinity" and "NaN".
  double real() const;
  const std::string& string() const;
  const Array& array() const;
  const Object& object() const;

  /// A member that must be there.
  const Json& operator[](std::string_view key) const;
  /// Null if the member is missing or null.
  const Json* find(std::string_view key) const;
  /// The one member of an object that stands for a tagged union.
  const Member& variant() const;

 private:
  class Builder;
  template <typename T>
  const T& as(std::string_view expected) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> content_;
};

}  // namespace aotc::exporter
