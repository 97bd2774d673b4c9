#include "exporter/pt2/json.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "loader/format/json_text.h"
#include "support/compiler_error.h"

namespace aotc::exporter {

/// Takes the parser's events, whose spelling is the library's.
class Json::Builder {
 public:
  explicit Builder(size_t mostValues) : mostValues_(mostValues) {}

  Json root;

  // NOLINTBEGIN(readability-identifier-naming)
  bool null() { return add(std::monostate{}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    const bool fits = value <= static_cast<uint64_t>(std::numeric_limits<int64_t>::max());
    return fits ? add(static_cast<int64_t>(value)) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Array{}); }
  bool start_object(size_t /*size*/) { return open(Object{}); }
  bool key(const std::string& name) {
    std::get<Object>(open_.back()->content_).emplace_back(name, Json());
    return true;
  }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  bool end_object() {
    std::ranges::sort(std::get<Object>(open_.back()->content_), {}, &Member::first);
    open_.pop_back();
    return true;
  }
  static bool parse_error(size_t position, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    throw UserError("malformed JSON at byte {}", position);
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  Json& next() {
    if (++values_ > mostValues_) {
      throw UserError("its JSON has more than {} values, the limit for an entry of its size",
                      mostValues_);
    }
    if (open_.empty()) return root;
    if (auto* array = std::get_if<Array>(&open_.back()->content_)) return array->emplace_back();
    return std::get<Object>(open_.back()->content_).back().second;
  }

  template <typename T>
  bool add(T value) {
    next().content_ = std::move(value);
    return true;
  }

  template <typename T>
  bool open(T container) {
    if (open_.size() == kDeepestNesting) {
      throw UserError("JSON is nested more than {} deep", kDeepestNesting);
    }
    open_.push_back(&next());
    open_.back()->content_ = std::move(container);
    return true;
  }

  /// Only the innermost container grows, so these stay valid.
  std::vector<Json*> open_;
  size_t values_ = 0;
  size_t mostValues_;
};

Json Json::parse(std::string_view text, size_t mostValues) {
  Builder builder(mostValues);
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.root);
}

bool Json::isValid(std::string_view text) {
  try {
    parse(text);
    return true;
  } catch (const UserError&) {
    return false;
  }
}

std::string Json::quote(std::string_view text) { return loader::dumpJson(nlohmann::json(text)); }

template <typename T>
const T& Json::as(std::string_view expected) const {
  if (const T* value = std::get_if<T>(&content_)) return *value;
  constexpr std::array kNames = {"null",     "a bool", "an integer", "a float",
                                 "a string", "a list", "an object"};
  throw UserError("malformed JSON: expected {}, found {}", expected, kNames.at(content_.index()));
}

bool Json::boolean() const { return as<bool>("a bool"); }
int64_t Json::integer() const { return as<int64_t>("a 64-bit integer"); }
const std::string& Json::string() const { return as<std::string>("a string"); }
const Json::Array& Json::array() const { return as<Array>("a list"); }
const Json::Object& Json::object() const { return as<Object>("an object"); }

double Json::real() const {
  if (isInteger()) return static_cast<double>(integer());
  if (isString()) {
    if (string() == "Infinity") return std::numeric_limits<double>::infinity();
    if (string() == "-Infinity") return -std::numeric_limits<double>::infinity();
    if (string() == "NaN") return std::numeric_limits<double>::quiet_NaN();
  }
  return as<double>("a number");
}

const Json* Json::find(std::string_view key) const {
  const Object& members = object();
  const auto found = std::ranges::lower_bound(members, key, std::less<>(), &Member::first);
  const bool present = found != members.end() && found->first == key && !found->second.isNull();
  return present ? &found->second : nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  const Json* member = find(key);
  if (member == nullptr) throw UserError("malformed JSON: the field '{}' is missing", key);
  return *member;
}

const Json::Member& Json::variant() const {
  if (object().size() != 1) {
    throw UserError("malformed JSON: expected one field in a union, found {}", object().size());
  }
  return object().front();
}

}  // namespace aotc::exporter
