// A graph of tensors. It holds ATen operators on the way in, and primitives after decomposition.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/prims.h"

namespace aotc::ir {

/// Where a node came from. Any part may be empty.
struct Location {
  std::string node;  ///< Its name in the exported graph.
  std::string stackTrace;
  std::string modulePath;  ///< Such as "encoder.layer.0.output".
  /// For one that lowering has added: the position of the imported one that it repeats.
  int original = -1;

  /// The innermost frame outside torch itself, as "model.py:41: y = table[ids]"; failing that the
  /// innermost frame, the module or the node.
  std::string summary() const;
};

/// Strides and an offset into storage, in elements.
struct Strided {
  std::vector<Sym> strides;
  Sym offset;
};

struct Tensor {
  std::string name;  ///< Need not be unique, and may be empty.
  DType dtype;
  Shape shape;
  /// The layout that eager PyTorch gave it during export.
  std::optional<Strided> traced;
  /// The layout that we chose: its dimensions, outermost first. Empty until one is chosen.
  std::vector<int> order;
  /// The id of the imported tensor that it equals, perhaps reshaped and before any write to that,
  /// or -1. Only reports read this.
  int imported = -1;
};

/// A location's part in what a node does.
struct Origin {
  int location;
  /// Otherwise it only moves or converts elements.
  bool computes;
};

struct Node {
  Prim prim;
  /// Tuples and lists are flattened, and None is left out.
  std::vector<Value> results;
  /// Symbols that get their values from this node's data: the result of `item`, or the length of
  /// `nonzero`. Arithmetic on sizes needs no nodes, since arguments hold the expressions.
  std::vector<Sym> binds;
  /// A position in `Graph::locations`, or -1.
  int location = -1;
  /// Whose work it does, once it has taken over that of another node. Only reports read this.
  std::vector<Origin> origins;

  /// Such as "aten.add.Tensor" or "prim.compute".
  const std::string& op() const { return prim.name(); }

  template <typename... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(prim.content()) || ...);
  }
  template <typename T>
  const T* getIf() const {
    return std::get_if<T>(&prim.content());
  }
  template <typename T>
  T* getIf() {
    return std::get_if<T>(&prim.content());
  }
  /// These throw InternalError for a node of another kind.
  template <typename T>
  const T& as() const {
    if (!is<T>()) throwWrongKind();
    return *getIf<T>();
  }
  template <typename T>
  T& as() {
    if (!is<T>()) throwWrongKind();
    return *getIf<T>();
  }
  const AtenCall& aten() const { return as<AtenCall>(); }
  AtenCall& aten() { return as<AtenCall>(); }

  [[noreturn]] void throwWrongKind() const;
};

/// Nodes in the order in which they run. A nested block sees only its parameters.
struct Block {
  std::vector<Value> parameters;
  std::vector<Node> nodes;
  std::vector<Value> results;
};

enum class Role : uint8_t {
  Argument,   ///< Passed by the caller.
  Parameter,  ///< This role and the next are in the module's state dict.
  Buffer,
  Constant,  ///< A non-persistent buffer, a tensor attribute or a literal.
};

struct Input {
  Role role = Role::Argument;
  /// An argument's pytree path, or a weight's qualified name.
  std::string name;
  /// For a Python int, float or bool, which arrives as an i64, f64 or bool of rank 0: the symbol
  /// that stands for it.
  std::optional<Sym> scalar;
};

/// An input's contents after the call.
struct Update {
  Value input;
  Value contents;
};

struct Graph {
  std::vector<Tensor> tensors;  ///< By value id. Passes add to it, and never renumber.
  std::vector<Location> locations;
  Block body;
  std::vector<Input> inputs;  ///< One for each of `body.parameters`.
  std::vector<Update> updates;

  Value add(Tensor tensor);
  Tensor& operator[](Value value) { return tensors.at(value.id); }
  const Tensor& operator[](Value value) const { return tensors.at(value.id); }
  /// The summary of a location; empty for -1.
  std::string source(int location) const;
};

/// Visits the tensors that the node's arguments name or load, some perhaps more than once.
void forEachOperand(const Node& node, const std::function<void(Value)>& visitor);
/// The same tensors, each once.
std::vector<Value> operandsOf(const Node& node);
void forEachExpr(const Node& node, const std::function<void(const Expr&)>& visitor);
/// Visits its sizes and indices. Of those within its expressions, it may leave out any that are
/// fixed.
void forEachSize(const Node& node, const std::function<void(const Sym&)>& visitor);
/// Visits the blocks that it holds itself.
void forEachBlock(const Node& node, const std::function<void(const Block&)>& visitor);

/// What the outermost nodes take, and what leaves the graph.
std::set<Value> valuesRead(const Graph& graph);
/// Makes the node read `replacement(v)` wherever it read `v`.
void replaceOperands(Node& node, const std::function<Value(Value)>& replacement);
/// Covers the operator and the arguments, but not the results or the location.
Hash hashOf(const Node& node);

}  // namespace aotc::ir
