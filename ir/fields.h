// What follows from a struct's list of fields.
//
// A field is an Expr, a Value, a Sym, a bool, an int, a DType, a string, an Arg, a block, an enum
// that has `namesOf`, a struct that has `fields`, or a vector or an optional of any of those.
#pragma once

#include <algorithm>
#include <type_traits>

#include "ir/prims.h"
#include "support/compiler_error.h"

namespace aotc::ir {

template <typename T>
concept HasFields = requires(T& x) { T::fields(x, nullptr); };

template <typename T, template <typename...> typename Template>
inline constexpr bool kIs = false;
template <template <typename...> typename Template, typename... Args>
inline constexpr bool kIs<Template<Args...>, Template> = true;

template <typename T>
concept NamedEnum = std::is_enum_v<T> && !std::is_same_v<T, DType>;

/// Whether the field may be left unset.
template <typename T>
concept Nullable = std::is_same_v<T, Expr> || std::is_same_v<T, Value> ||
                   std::is_same_v<T, std::shared_ptr<const Block>>;

inline bool isSet(const Expr& field) { return field.operator->() != nullptr; }
inline bool isSet(Value field) { return field != Value{}; }
inline bool isSet(const std::shared_ptr<const Block>& field) { return field != nullptr; }

template <typename T>
Arg encode(const T& field);

template <HasFields T>
Arg::Record encodeAll(const T& x) {
  Arg::Record record;
  T::fields(x,
            [&](const char* name, const auto& field) { record.push_back({name, encode(field)}); });
  return record;
}

/// Those fields that differ from their defaults.
template <HasFields T>
Arg::Record encodeFields(const T& x) {
  static const Arg::Record kDefaults = encodeAll(T{});
  Arg::Record record;
  for (size_t i = 0; NamedArg & field : encodeAll(x)) {
    if (hashOf(field.value) != hashOf(kDefaults[i++].value)) record.push_back(std::move(field));
  }
  return record;
}

template <typename T>
Arg encode(const T& field) {
  if constexpr (HasFields<T>) {
    return {encodeFields(field)};
  } else if constexpr (kIs<T, std::optional>) {
    return field ? encode(*field) : Arg{};
  } else if constexpr (kIs<T, std::vector>) {
    Arg::List list;
    for (const auto& item : field) list.push_back(encode(item));
    return {std::move(list)};
  } else if constexpr (Nullable<T>) {
    return isSet(field) ? Arg{field} : Arg{};
  } else if constexpr (NamedEnum<T>) {
    return {std::string(namesOf(field).at(static_cast<size_t>(field)))};
  } else if constexpr (std::is_same_v<T, int>) {
    return {Sym(field)};
  } else {
    return Arg{field};
  }
}

/// Throws UserError if `arg` is not a `T`.
template <typename T>
const T& expected(const Arg& arg, std::string_view name) {
  if (arg.getIf<T>() == nullptr) throw UserError("'{}' has the wrong type", name);
  return arg.get<T>();
}

template <typename T>
void decode(const Arg& arg, std::string_view name, T& field) {
  if constexpr (HasFields<T>) {
    for (const NamedArg& given : expected<Arg::Record>(arg, name)) {
      bool isKnown = false;
      T::fields(field, [&](const char* own, auto& part) {
        if (own == given.name) decode(given.value, own, part), isKnown = true;
      });
      if (!isKnown) throw UserError("{} has no field '{}'", name, given.name);
    }
  } else if constexpr (kIs<T, std::optional>) {
    if (!arg.isNone()) decode(arg, name, field.emplace(typename T::value_type{}));
  } else if constexpr (kIs<T, std::vector>) {
    for (const Arg& item : expected<Arg::List>(arg, name)) decode(item, name, field.emplace_back());
  } else if constexpr (NamedEnum<T>) {
    const auto names = namesOf(field);
    const auto found = std::find(names.begin(), names.end(), expected<std::string>(arg, name));
    if (found == names.end()) throw UserError("'{}' cannot be that", name);
    field = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_same_v<T, int>) {
    const std::optional<int64_t> number = expected<Sym>(arg, name).constant();
    if (!number) throw UserError("'{}' has to be a constant", name);
    field = static_cast<int>(*number);
  } else if constexpr (std::is_same_v<T, Arg>) {
    field = arg;
  } else {
    field = expected<T>(arg, name);
  }
}

void visitField(Arg& field, const FieldVisitor& visitor);

template <typename T>
void visitField(T& field, const FieldVisitor& visitor) {
  const auto offer = [&](const auto& function) {
    if (function) function(field);
  };
  if constexpr (HasFields<T>) {
    T::fields(field, [&](const char* /*name*/, auto& part) { visitField(part, visitor); });
  } else if constexpr (kIs<T, std::optional>) {
    if (field) visitField(*field, visitor);
  } else if constexpr (kIs<T, std::vector>) {
    for (auto& item : field) visitField(item, visitor);
  } else if constexpr (std::is_same_v<T, Sym>) {
    offer(visitor.size);
  } else if constexpr (std::is_same_v<T, Expr>) {
    if (isSet(field)) offer(visitor.expr);
  } else if constexpr (std::is_same_v<T, Value>) {
    if (isSet(field)) offer(visitor.tensor);
  } else if constexpr (std::is_same_v<T, std::shared_ptr<const Block>>) {
    if (isSet(field)) offer(visitor.block);
  }
}

}  // namespace aotc::ir
