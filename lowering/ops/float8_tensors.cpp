#include "lowering/ops/float8_tensors.h"

#include <algorithm>
#include <set>

#include "ir/float8.h"
#include "ir/parsing.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/float8.h"

namespace aotc::lowering {
namespace {

/// The ATen operators each of whose elements is one of an operand's. It must have every view, since
/// a widened tensor is no alias; the others are here to spare the conversions.
constexpr std::string_view kMovers =
    "_assert_tensor_metadata _unsafe_index _unsafe_view adjoint alias "
    "as_strided as_strided_scatter atleast_1d atleast_2d atleast_3d broadcast_tensors broadcast_to "
    "cat chunk clone concat concatenate conj contiguous copy detach diagonal diagonal_scatter "
    "dsplit embedding expand expand_as flatten flip gather hsplit index index_put "
    "index_select lift_fresh linalg_diagonal mH mT matrix_H meshgrid moveaxis "
    "movedim narrow numpy_T permute positive ravel real repeat repeat_interleave reshape "
    "reshape_as resize resize_as resolve_conj resolve_neg roll select select_scatter slice "
    "slice_scatter split split_with_sizes squeeze stack swapaxes swapdims t tensor_split tile to "
    "transpose type_as unbind unflatten unfold unsafe_chunk unsafe_split unsafe_split_with_sizes "
    "unsqueeze view view_as vsplit where";

/// Whether the operator, or the one that it is the in-place or copying form of, is among those.
bool isMover(std::string_view op) {
  static const std::vector<std::string_view> movers = ir::split(kMovers, ' ');
  if (!op.starts_with("aten.")) return false;
  std::string_view packet = op.substr(0, op.rfind('.')).substr(std::size("aten"));
  if (packet.ends_with('_')) packet.remove_suffix(1);
  if (packet == "_to_copy") return true;
  if (packet.ends_with("_copy")) packet.remove_suffix(std::size("copy"));
  return std::ranges::count(movers, packet) > 0;
}

bool reinterprets(const Node& node) {
  return ir::isAmong(node.op(), {"aten.view.dtype", "aten.view_copy.dtype"});
}

}  // namespace

Float8Tensors::Float8Tensors(Graph& graph) : graph_(graph) {
  for (int id = 0; id < std::ssize(graph.tensors); ++id) {
    DType& dtype = graph.tensors[id].dtype;
    if (ir::isFloat8(dtype)) formats_.emplace(Value{id}, std::exchange(dtype, DType::U8));
  }
}

std::optional<DType> Float8Tensors::formatOf(Value value) const {
  const auto found = formats_.find(value);
  return found != formats_.end() ? std::optional(found->second) : std::nullopt;
}

bool Float8Tensors::areIn(const Node& node) const {
  const auto isFloat8 = [&](Value value) { return has(value); };
  return !formats_.empty() && (std::ranges::any_of(node.results, isFloat8) ||
                               std::ranges::any_of(operandsOf(node), isFloat8));
}

bool Float8Tensors::onlyMoves(const Node& node) const {
  if (reinterprets(node)) return true;
  if (!isMover(node.op())) return false;
  // Such an operator may also convert, add, or take a number in place of a tensor.
  std::set<std::optional<DType>> formats;
  for (const Value result : node.results) formats.insert(formatOf(result));
  for (const ir::NamedArg& arg : node.aten().args) {
    const bool* flag = arg.value.getIf<bool>();
    if (arg.name == "accumulate" && flag != nullptr && *flag) return false;
    const bool givesElements =
        ir::isAmong(arg.name, {"self", "src", "source", "values", "tensors", "weight", "A"}) ||
        (arg.name == "other" && node.op().starts_with("aten.where"));
    if (!givesElements) continue;
    forEachLeaf(Arg::Record{arg}, [&](const Arg& leaf) {
      const auto* tensor = leaf.getIf<Value>();
      formats.insert(tensor != nullptr ? formatOf(*tensor) : std::nullopt);
    });
  }
  return formats.size() <= 1;
}

Node Float8Tensors::retyped(Node node) {
  const DType seen = areComputedBy(node) ? DType::F32 : DType::U8;
  const Arg* arg = node.aten().find("dtype");
  const DType* dtype = arg != nullptr ? arg->getIf<DType>() : nullptr;
  if (dtype != nullptr && ir::isFloat8(*dtype)) node.aten().set("dtype", {seen});
  for (Value& result : node.results) {
    if (!has(result)) continue;
    ir::Tensor tensor = graph_[result];
    tensor.dtype = seen;
    result = graph_.add(std::move(tensor));
  }
  return node;
}

Tensor Float8Tensors::widened(Value operand, const Tensor& held) const {
  const DType format = formats_.at(operand);
  Tensor numbers = map({held}, [&](const Scalars& e) { return fromFloat8(e[0], format); });
  numbers.traced = held.traced;
  return numbers;
}

Tensor Float8Tensors::rounded(Value result, const Tensor& computed) const {
  const std::optional<DType> format = formatOf(result);
  if (!format) return computed;
  return map({computed},
             [&](const Scalars& e) { return toFloat8(cast(e[0], DType::F32), *format); });
}

}  // namespace aotc::lowering
