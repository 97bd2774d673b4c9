// What a node does: an ATen operator, or one of the primitives that all of those come down to.
//
// A primitive's expressions range over its domain: its `extents` if it has any, and otherwise the
// shape of its result. Its `fields` lists each member once, and printing, parsing, hashing and
// every walk over operands follow from that: see fields.h.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/arg.h"
#include "ir/foreign.h"
#include "ir/product.h"

namespace aotc::ir {

/// Any operator of an imported graph. Only these have arguments by name.
struct AtenCall {
  /// Such as "aten.add.Tensor", "higher_order.cond" or "mylib.rotate.default".
  std::string op;
  /// Those that have their defaults are left out.
  Arg::Record args;

  const Arg* find(std::string_view name) const;
  /// Throws InternalError if there is no such argument.
  const Arg& arg(std::string_view name) const;
  void set(std::string_view name, Arg value);
};

namespace prim {

/// Each element of the first result is `body`.
struct Compute {
  static constexpr std::string_view kName = "prim.compute";
  Expr body;
  /// One for each further result, of which it is the element at the same place in memory, or the
  /// one of that row. It may have the reductions of `body`, whose value is its accumulator.
  std::vector<Expr> others;

  static void fields(auto& self, const auto& f) {
    f("body", self.body);
    f("others", self.others);
  }
};

/// `base`, with each element that `target` loads replaced by `value`, whose accumulator is that
/// element.
struct Scatter {
  static constexpr std::string_view kName = "prim.scatter";
  Value base;
  Shape extents;
  /// A load of `base`, perhaps inside lets.
  Expr target;
  Expr value;
  /// No element comes twice. Otherwise the domain is walked in order.
  bool distinct = false;

  static void fields(auto& self, const auto& f) {
    f("base", self.base);
    f("extents", self.extents);
    f("target", self.target);
    f("value", self.value);
    f("distinct", self.distinct);
  }
};

/// Along `axis`, each element is `step` cast to the result's dtype. Its accumulator is the previous
/// step, or `initial`.
struct Scan {
  static constexpr std::string_view kName = "prim.scan";
  int axis = 0;
  Expr initial;
  Expr step;

  static void fields(auto& self, const auto& f) {
    f("axis", self.axis);
    f("initial", self.initial);
    f("step", self.step);
  }
};

/// Along the last axis, the positions that sort `key`. Equal keys keep their order, and NaN is the
/// greatest. A row has at most `kLongestRow` keys.
struct Argsort {
  static constexpr std::string_view kName = "prim.argsort";
  static constexpr int64_t kLongestRow = int64_t{1} << 31;

  Shape extents;
  Expr key;
  bool descending = false;
  /// How many of a row's positions the result has.
  Sym count;
  /// An i64 of the row: how many come before those, if any do. It leaves room for `count`.
  std::optional<Expr> skipped;

  static void fields(auto& self, const auto& f) {
    f("extents", self.extents);
    f("key", self.key);
    f("descending", self.descending);
    f("count", self.count);
    f("skipped", self.skipped);
  }
};

/// softmax(scale·query·key + bias) times `value`, in f32. A query that may see no key gives zeros.
/// The result's shape is the first four extents, unless `row` says otherwise.
struct Attention {
  static constexpr std::string_view kName = "prim.attention";
  // The axes of the domain.
  static constexpr size_t kBatch = 0;
  static constexpr size_t kQuery = 1;
  static constexpr size_t kHead = 2;
  static constexpr size_t kValueDepth = 3;
  static constexpr size_t kKey = 4;
  static constexpr size_t kDepth = 5;

  Shape extents;
  Expr query;
  Expr key;
  Expr value;
  Expr bias;
  Expr scale;
  /// An i64 of the batch: how many queries there are. Their extent is only a limit.
  Expr queryCount;
  /// An i64 of the batch and the query: how many keys it sees. It never falls from one query to the
  /// next.
  Expr visible;
  /// Likewise: how many of those, from the first, it does not see after all. It leaves at least
  /// one. A key that is hidden from all of a batch's queries is never read.
  std::optional<Expr> hidden;
  /// An f32 of the batch and the head. Before the bias, a score s becomes cap·tanh(s / cap).
  std::optional<Expr> cap;
  /// An f32 of the batch, the query and the head: the score of a further key, whose value is zero.
  std::optional<Expr> sink;
  /// Whether each query sees one more key than the last. Kernels may rely on it.
  bool causal = false;
  /// For sequences with lengths of their own: an i64 of the batch, the query and the head, which
  /// takes each value once. The result is then [rows, value depth].
  std::optional<Expr> row;
  /// Whether on a CPU a query's result must have the same bits, whatever the other queries are.
  bool isBatchInvariant = false;
  /// What a kernel may round the query, the key and the value to as it reads them.
  DType operands = DType::F32;

  static void fields(auto& self, const auto& f) {
    f("extents", self.extents);
    f("query", self.query);
    f("key", self.key);
    f("value", self.value);
    f("bias", self.bias);
    f("scale", self.scale);
    f("query_count", self.queryCount);
    f("visible", self.visible);
    f("hidden", self.hidden);
    f("cap", self.cap);
    f("sink", self.sink);
    f("causal", self.causal);
    f("row", self.row);
    f("batch_invariant", self.isBatchInvariant);
    f("operands", self.operands);
  }
};

/// For each tile, one thread runs all of `stages`, and what passes between them stays in its
/// scratch memory. The block's one result, that of its last node, is the tile of the node's.
struct Staged {
  static constexpr std::string_view kName = "prim.staged";
  Shape tiles;
  /// The symbols by which the stages know their tile: one for each of `tiles`.
  std::vector<Sym> position;
  /// One for each of the block's parameters, which has its shape and layout.
  std::vector<Value> operands;
  std::shared_ptr<const Block> stages;
  /// Where the tile starts in the result.
  Index origin;

  static void fields(auto& self, const auto& f) {
    f("tiles", self.tiles);
    f("position", self.position);
    f("operands", self.operands);
    f("stages", self.stages);
    f("origin", self.origin);
  }
};

/// Binds a symbol to the one element of an i64, a bool or an f64, or else to `value`.
struct Item {
  static constexpr std::string_view kName = "prim.item";
  Value source;
  std::optional<Sym> value;

  static void fields(auto& self, const auto& f) {
    f("source", self.source);
    f("value", self.value);
  }
};

/// Fails the call unless the condition holds. The message quotes the numbers as "{0}" and "{1}".
struct Assert {
  static constexpr std::string_view kName = "prim.assert";
  Sym condition;
  std::string message;
  Sym first;
  Sym second;

  static void fields(auto& self, const auto& f) {
    f("condition", self.condition);
    f("message", self.message);
    f("first", self.first);
    f("second", self.second);
  }
};

// Control flow is flat: markers enclose regions of the one list of nodes, so that most passes need
// not know of them. A region sees every tensor before it. Its own are seen after it only as the
// `values` of its markers, to which functionalization adds whatever the region writes.

/// Starts the branch that runs if the condition holds.
struct If {
  static constexpr std::string_view kName = "prim.if";
  Sym condition;

  static void fields(auto& self, const auto& f) { f("condition", self.condition); }
};

/// Ends that branch with these results, and starts the other.
struct Else {
  static constexpr std::string_view kName = "prim.else";
  std::vector<Value> values;
  Shape sizes;

  static void fields(auto& self, const auto& f) {
    f("values", self.values);
    f("sizes", self.sizes);
  }
};

/// Ends the other. Its results and symbols are those of the branch that ran.
struct EndIf {
  static constexpr std::string_view kName = "prim.end_if";
  std::vector<Value> values;
  Shape sizes;

  static void fields(auto& self, const auto& f) {
    f("values", self.values);
    f("sizes", self.sizes);
  }
};

/// Starts a loop, and binds a symbol to the number of iterations so far. Its results are `values`
/// at first, and then those of its end.
struct Loop {
  static constexpr std::string_view kName = "prim.loop";
  std::vector<Value> values;

  static void fields(auto& self, const auto& f) { f("values", self.values); }
};

/// Leaves the loop unless the condition holds. Each loop has one.
struct While {
  static constexpr std::string_view kName = "prim.while";
  Sym condition;

  static void fields(auto& self, const auto& f) { f("condition", self.condition); }
};

/// Goes back to the start. Its results are what those of the start were on leaving.
struct EndLoop {
  static constexpr std::string_view kName = "prim.end_loop";
  std::vector<Value> values;

  static void fields(auto& self, const auto& f) { f("values", self.values); }
};

// These last only until functionalization.

/// An alias of the tensor that `element` loads.
struct View {
  static constexpr std::string_view kName = "prim.view";
  Expr element;

  static void fields(auto& self, const auto& f) { f("element", self.element); }
};

/// An alias into the traced storage of `source`.
struct StridedView {
  static constexpr std::string_view kName = "prim.strided_view";
  Value source;
  std::vector<Sym> strides;
  Sym offset;

  static void fields(auto& self, const auto& f) {
    f("source", self.source);
    f("strides", self.strides);
    f("offset", self.offset);
  }
};

/// Overwrites `target`, and so its aliases.
struct Write {
  static constexpr std::string_view kName = "prim.write";
  Value target;
  Value source;

  static void fields(auto& self, const auto& f) {
    f("target", self.target);
    f("source", self.source);
  }
};

}  // namespace prim

/// One of them. Copying and destroying it are compiled once, and not in every file.
class Prim {
 public:
  using Variant =
      std::variant<AtenCall, prim::Compute, prim::Scatter, prim::Scan, prim::Argsort, prim::Product,
                   prim::Attention, prim::Staged, prim::Item, prim::Assert, prim::If, prim::Else,
                   prim::EndIf, prim::Loop, prim::While, prim::EndLoop, prim::View,
                   prim::StridedView, prim::Write, prim::Declare, prim::Foreign>;

  Prim();
  template <typename T>
  Prim(T content)  // NOLINT(google-explicit-constructor)
      : content_(std::in_place_type<T>, std::move(content)) {}
  Prim(const Prim& other);
  Prim(Prim&& other) noexcept;
  Prim& operator=(const Prim& other);
  Prim& operator=(Prim&& other) noexcept;
  ~Prim();

  Variant& content() { return content_; }
  const Variant& content() const { return content_; }

  /// Such as "aten.add.Tensor" or "prim.compute".
  const std::string& name() const;
  /// The arguments of an operator, or those fields of a primitive that differ from their defaults.
  Arg::Record arguments() const;
  /// The reverse of those two. Throws UserError if a primitive has no such fields.
  static Prim parse(std::string name, Arg::Record arguments);

 private:
  Variant content_;
};

/// What to do with each kind of field, however deep it lies. Each part may be left empty.
struct FieldVisitor {
  std::function<void(Value&)> tensor;
  std::function<void(Expr&)> expr;
  /// Not for those within expressions.
  std::function<void(Sym&)> size;
  std::function<void(std::shared_ptr<const Block>&)> block;
};
void visitFields(Prim& prim, const FieldVisitor& visitor);

}  // namespace aotc::ir
