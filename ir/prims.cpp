#include "ir/prims.h"

#include <algorithm>

#include "ir/fields.h"
#include "ir/graph.h"

namespace aotc::ir {
namespace {

/// The primitive of that name, from the alternative `kFirst` on.
template <size_t kFirst = 1>
Prim decodePrim(const std::string& name, const Arg& fields) {
  if constexpr (kFirst == std::variant_size_v<Prim::Variant>) {
    throw UserError("there is no primitive {}", name);
  } else {
    using T = std::variant_alternative_t<kFirst, Prim::Variant>;
    if (name != T::kName) return decodePrim<kFirst + 1>(name, fields);
    T prim;
    decode(fields, name, prim);
    return prim;
  }
}

template <typename T>
void addField(Hash& hash, const T& field) {
  if constexpr (HasFields<T>) {
    T::fields(field, [&](const char* /*name*/, const auto& part) { addField(hash, part); });
  } else if constexpr (kIs<T, std::optional>) {
    hash.add(field ? 1 : 0);
    if (field) addField(hash, *field);
  } else if constexpr (kIs<T, std::vector>) {
    hash.add(std::ssize(field));
    for (const auto& item : field) addField(hash, item);
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    hash.add(static_cast<int64_t>(field));
  } else if constexpr (std::is_same_v<T, Sym>) {
    hash.add(field.hash());
  } else {
    hash.add(hashOf(encode(field)));
  }
}

}  // namespace

const Arg* AtenCall::find(std::string_view name) const {
  const auto found = std::ranges::find(args, name, &NamedArg::name);
  return found == args.end() ? nullptr : &found->value;
}

const Arg& AtenCall::arg(std::string_view name) const {
  const Arg* found = find(name);
  if (found == nullptr) throw InternalError("{} has no argument '{}'", op, name);
  return *found;
}

void AtenCall::set(std::string_view name, Arg value) {
  const auto found = std::ranges::find(args, name, &NamedArg::name);
  if (found == args.end()) {
    args.push_back({std::string(name), std::move(value)});
  } else {
    found->value = std::move(value);
  }
}

Prim::Prim() = default;
Prim::Prim(const Prim& other) = default;
Prim::Prim(Prim&& other) noexcept = default;
Prim& Prim::operator=(const Prim& other) = default;
Prim& Prim::operator=(Prim&& other) noexcept = default;
Prim::~Prim() = default;

const std::string& Prim::name() const {
  const auto nameOf = []<typename T>(const T& own) -> const std::string& {
    if constexpr (HasFields<T>) {
      static const std::string kName(T::kName);
      return kName;
    } else {
      return own.op;
    }
  };
  return std::visit(nameOf, content_);
}

Arg::Record Prim::arguments() const {
  const auto argumentsOf = []<typename T>(const T& own) {
    if constexpr (HasFields<T>) {
      return encodeFields(own);
    } else {
      return own.args;
    }
  };
  return std::visit(argumentsOf, content_);
}

Hash hashOf(const Node& node) {
  const auto hashOfOwn = []<typename T>(const T& own) {
    if constexpr (HasFields<T>) {
      Hash hash;
      addField(hash.add(T::kName), own);
      return hash;
    } else {
      return hashOf(own.op, own.args);
    }
  };
  return std::visit(hashOfOwn, node.prim.content());
}

Prim Prim::parse(std::string name, Arg::Record arguments) {
  if (name.starts_with("prim.")) return decodePrim(name, {std::move(arguments)});
  return AtenCall{std::move(name), std::move(arguments)};
}

void visitField(Arg& field, const FieldVisitor& visitor) {
  const auto visitLeaf = [&]<typename T>(T& leaf) {
    if constexpr (std::is_same_v<T, SymBool>) {
      visitField(leaf.condition, visitor);
    } else if constexpr (std::is_same_v<T, SymFloat>) {
      visitField(leaf.bits, visitor);
    } else {
      visitField(leaf, visitor);
    }
  };
  forEachLeaf(field, [&](Arg& leaf) { std::visit(visitLeaf, leaf.content); });
}

void visitFields(Prim& prim, const FieldVisitor& visitor) {
  if (auto* call = std::get_if<AtenCall>(&prim.content())) {
    for (NamedArg& arg : call->args) visitField(arg.value, visitor);
  } else {
    std::visit([&](auto& own) { visitField(own, visitor); }, prim.content());
  }
}

}  // namespace aotc::ir
