// Values whose type is known only at run time: the arguments of ATen operators, and the fields of
// primitives on their way to and from text.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/sym.h"

namespace aotc::ir {

struct Block;
struct NamedArg;

/// Integers, fixed or not, are `Sym`. Devices, layouts, memory formats and operators are strings:
/// "cpu", "strided", "channels_last", "aten.add.Tensor".
struct Arg {
  using None = std::monostate;
  using List = std::vector<Arg>;
  using Record = std::vector<NamedArg>;
  /// Artifacts hold hashes that count these in order, so a new one goes last.
  std::variant<None, bool, Sym, double, SymBool, SymFloat, std::string, DType, Value, Expr, List,
               std::shared_ptr<const Block>, Record>
      content;

  template <typename T>
  const T* getIf() const {
    return std::get_if<T>(&content);
  }
  template <typename T>
  const T& get() const {
    return std::get<T>(content);
  }
  bool isNone() const { return getIf<None>() != nullptr; }
};

struct NamedArg {
  std::string name;  ///< Empty for the positional arguments of a higher-order operator.
  Arg value;
};

/// Visits every argument that is neither a list nor a record, however deep it lies in those.
void forEachLeaf(Arg& arg, const std::function<void(Arg&)>& change);
void forEachLeaf(Arg::Record& args, const std::function<void(Arg&)>& change);
void forEachLeaf(const Arg::Record& args, const std::function<void(const Arg&)>& visitor);

Hash hashOf(const Arg& arg);
/// Of a call of `op` with these arguments.
Hash hashOf(std::string_view op, const Arg::Record& args);

Arg listOf(const std::vector<Sym>& numbers);
std::vector<Sym> symsOf(const Arg& list);

}  // namespace aotc::ir
