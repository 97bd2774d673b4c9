// The primitives that every ATen operator comes down to.
//
// A primitive's expressions range over its domain: `extents` if it has that argument, and
// otherwise the shape of its result.
#pragma once

#include <string_view>
#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

namespace prim {

/// (body): each element of the result is `body`.
inline constexpr std::string_view kCompute = "prim.compute";
/// (base, extents, target, value, distinct): `base`, with each element that `target` loads replaced
/// by `value`, whose accumulator is that element. `target` is a load of `base`, perhaps inside
/// lets. Unless `distinct` promises that no element comes twice, the domain is walked in order.
inline constexpr std::string_view kScatter = "prim.scatter";
/// (axis, initial, step): along `axis`, each element is `step` cast to the result's dtype. Its
/// accumulator is the previous step, or `initial`.
inline constexpr std::string_view kScan = "prim.scan";
/// (key, descending): along the last axis, the positions that sort `key`. Equal keys keep their
/// order, and NaN is the greatest.
inline constexpr std::string_view kArgsort = "prim.argsort";
/// (source): binds a symbol to the one element of an i64, a bool or an f64.
inline constexpr std::string_view kItem = "prim.item";
/// (condition, message, first?, second?): fails the call unless the condition holds.
inline constexpr std::string_view kAssert = "prim.assert";

// The products. precision.h explains `operands`, and the further marks that they may carry.

/// (lhs, rhs, operands): [batch..., rows..., K] times [batch..., K, N].
inline constexpr std::string_view kMatmul = "prim.matmul";
/// (input, weight, bias, stride, padding, dilation, groups, operands): as ATen's, in any number of
/// dimensions. `padding` is what comes before each of them; the result's shape implies what comes
/// after.
inline constexpr std::string_view kConv = "prim.conv";
/// (extents, query, key, value, bias, scale, causal, operands): softmax(scale·query·key + bias)
/// times `value`, in f32. The domain is [batch, queries, heads, value depth, keys, depth], whose
/// first four are the result's. A query that may see no key gives zeros. ragged.h has another form.
inline constexpr std::string_view kAttention = "prim.attention";

// Control flow is flat: markers enclose regions of the one list of nodes, so that most passes need
// not know of them. A region sees every tensor before it. Its own are seen after it only as the
// `values` of its markers, to which functionalization adds whatever the region writes.

/// (condition): starts the branch that runs if the condition holds.
inline constexpr std::string_view kIf = "prim.if";
/// (values, sizes): ends that branch with these results, and starts the other.
inline constexpr std::string_view kElse = "prim.else";
/// (values, sizes): ends the other. Its results and symbols are those of the branch that ran.
inline constexpr std::string_view kEndIf = "prim.end_if";
/// (values): starts a loop, and binds a symbol to the number of iterations so far. Its results are
/// `values` at first, and then those of its end.
inline constexpr std::string_view kLoop = "prim.loop";
/// (condition): leaves the loop unless the condition holds. Each loop has one.
inline constexpr std::string_view kWhile = "prim.while";
/// (values): goes back to the start. Its results are what those of the start were on leaving.
inline constexpr std::string_view kEndLoop = "prim.end_loop";

// These last only until functionalization.

/// (body): an alias of the tensor that `body` loads.
inline constexpr std::string_view kView = "prim.view";
/// (source, strides, offset): an alias into the traced storage of `source`.
inline constexpr std::string_view kStridedView = "prim.strided_view";
/// (target, source): overwrites `target`, and so its aliases.
inline constexpr std::string_view kWrite = "prim.write";

/// (extents, rank, batch, lhs, rhs, panel, epilogue): the CPU's form of a matmul or a convolution.
/// The first `rank` extents index the product, the last of them its columns, and the others are
/// summed over. `lhs` is a load whose last summed index has unit stride. `rhs` is a row-major
/// [batch..., panels, summed..., panel], where `batch` lists axes of the product. The result's
/// memory holds `epilogue` of the product in row-major order, whatever the result's shape.
inline constexpr std::string_view kGemm = "prim.gemm";

}  // namespace prim

Node marker(std::string_view op, std::vector<ir::NamedArg> args = {}, std::vector<Sym> binds = {});
/// `prim::kElse` does both.
bool opensRegion(const Node& node);
bool closesRegion(const Node& node);
Arg listOfValues(const std::vector<Value>& values);
/// The `values` of a marker, or none.
std::vector<Value> valuesOf(const Node& node);
/// For each node, how many loops it is in.
std::vector<int> loopDepths(const Graph& graph);

Shape domainOf(const Graph& graph, const Node& node);
/// Whether the node matters even when nothing reads its results.
bool hasEffects(const Node& node);
/// A `prim.compute` that defines `result`.
Node computeNode(Value result, const Expr& body, int location);
/// The body of a `prim.compute`.
const Expr& bodyOf(const Node& node);
/// The element of `value` at `index`.
Expr loadOf(const Graph& graph, Value value, Index index);
/// The symbols that the node's arguments mention, each once.
std::vector<Sym> symbolsOf(const Node& node);
/// Appends those symbols of `x`, and of its variables' extents, that `symbols` lacks.
void collectSymbols(const Sym& x, std::vector<Sym>& symbols);

/// By value id, whether the tensor is a result of the graph, an update, or the next value of a
/// loop.
std::vector<bool> findLeaving(const Graph& graph);
/// By value id, whether the tensor follows from the weights alone, and so can be prepared ahead of
/// any call.
std::vector<bool> findConstants(const Graph& graph);
/// By value id, how many nodes read the tensor, with one more if it leaves the graph.
std::vector<int> countUsers(const Graph& graph);

}  // namespace aotc::lowering
