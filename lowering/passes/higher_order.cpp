#include "lowering/passes/higher_order.h"

#include <algorithm>
#include <utility>

#include "lowering/ops/loops.h"
#include "lowering/ops/views.h"
#include "lowering/passes/batch_vmaps.h"

namespace aotc::lowering {
namespace {

class HigherOrder {
 public:
  HigherOrder(Builder& builder, const Node& node, BlockLowerer& blocks)
      : builder_(builder), node_(node), blocks_(blocks) {}

  std::optional<Tensors> lower() {
    const std::string_view name = node_.op();
    if (name == "higher_order.cond") return cond();
    if (name == "higher_order.while_loop") return whileLoop();
    if (name == "higher_order.scan") return scan(tensors(1), tensors(2), tensors(3));
    if (name == "higher_order.map_impl") return scan({}, tensors(1), tensors(2));
    if (name == "higher_order.invoke_subgraph") return call(0, tensorsFrom(1));
    if (name == "higher_order.wrap_with_set_grad_enabled") return call(1, tensorsFrom(2));
    if (name == "higher_order.wrap_with_autocast") return autocast();
    if (isVmapMarker(node_)) return keep();
    return std::nullopt;
  }

 private:
  const Arg& arg(size_t position) const {
    if (position >= node_.aten().args.size()) throw Unsupported("it has too few arguments");
    return node_.aten().args[position].value;
  }

  const Block& block(size_t position) const {
    const auto* found = arg(position).getIf<std::shared_ptr<const Block>>();
    if (found == nullptr) throw Unsupported("its argument {} is not a graph", position);
    return **found;
  }

  /// Sizes are left out: a block names them by the same symbols.
  Tensors tensors(size_t position) const {
    Tensors found;
    ir::forEachOperand({ir::AtenCall{.args = {{"", arg(position)}}}},
                       [&](Value value) { found.push_back(blocks_.lowered(value)); });
    return found;
  }

  Tensors tensorsFrom(size_t position) const {
    Tensors found;
    for (; position < node_.aten().args.size(); ++position)
      found = concat(found, tensors(position));
    return found;
  }

  Tensors call(size_t position, const Tensors& arguments, std::optional<size_t> results = {}) {
    const Block& body = block(position);
    if (arguments.size() != body.parameters.size() ||
        body.results.size() != results.value_or(node_.results.size())) {
      throw Unsupported("its body takes or gives something other than tensors");
    }
    Tensors given = blocks_.inlined(body, arguments);
    builder_.setLocation(node_.location);
    return given;
  }

  /// Leaves the node for a later pass.
  Tensors keep() {
    Node kept = node_;
    replaceOperands(kept, [&](Value value) { return blocks_.lowered(value).value; });
    Tensors results;
    for (Value& result : kept.results) {
      const ir::Tensor traced = builder_.graph()[result];
      result = builder_.graph().add({.dtype = traced.dtype, .shape = traced.shape});
      results.push_back(builder_.tensor(result));
    }
    builder_.append(std::move(kept));
    return results;
  }

  Tensors autocast() {
    const auto* enabled = arg(2).getIf<bool>();
    const bool before =
        std::exchange(blocks_.autocasts, blocks_.autocasts || enabled == nullptr || *enabled);
    Tensors results = call(4, tensorsFrom(5));
    blocks_.autocasts = before;
    return results;
  }

  Sym predicate() const {
    if (const auto* flag = arg(0).getIf<bool>()) return *flag ? 1 : 0;
    if (const auto* flag = arg(0).getIf<ir::SymBool>()) return flag->condition;
    if (const auto* number = arg(0).getIf<Sym>()) return negate(equal(*number, 0));
    if (tensors(0).size() != 1) throw Unsupported("its condition is not a bool or a tensor");
    return truthOf(tensors(0)[0]);
  }

  Tensors cond() {
    // Where the branches' sizes differ, export has given the result a new symbol.
    Shape merged;
    for (const Value result : node_.results) {
      for (const Sym& size : builder_.graph()[result].shape) {
        if (std::ranges::count(node_.binds, size) > std::ranges::count(merged, size))
          merged.push_back(size);
      }
    }
    builder_.append({prim::If{predicate()}});
    builder_.append({branch<prim::Else>(1, merged)});
    Node end{branch<prim::EndIf>(2, merged)};
    end.binds = merged;
    Tensors results;
    for (const Value result : node_.results) {
      const ir::Tensor traced = builder_.graph()[result];
      end.results.push_back(builder_.graph().add({.dtype = traced.dtype, .shape = traced.shape}));
      results.push_back(builder_.tensor(end.results.back()));
    }
    builder_.append(std::move(end));
    return results;
  }

  /// Lowers one side of a `cond`, and returns the marker that ends it.
  template <typename End>
  End branch(size_t position, const Shape& merged) {
    const Tensors given = call(position, tensors(3));
    std::vector<std::optional<Sym>> known(merged.size());
    std::vector<Value> values;
    for (size_t i = 0; i < given.size(); ++i) {
      const ir::Tensor wanted = builder_.graph()[node_.results[i]];
      if (given[i].dtype != wanted.dtype || given[i].shape.size() != wanted.shape.size()) {
        throw Unsupported("its branches give different dtypes or ranks");
      }
      for (size_t d = 0; d < wanted.shape.size(); ++d) {
        const auto at =
            static_cast<size_t>(std::ranges::find(merged, wanted.shape[d]) - merged.begin());
        const Sym& size = given[i].shape[d];
        if (at < merged.size() && !known[at]) known[at] = size;
        const Sym expected = at < merged.size() ? *known[at] : wanted.shape[d];
        builder_.require(equal(size, expected), "a branch gives a size of {0} instead of {1}", size,
                         expected);
      }
      values.push_back(given[i].value);
    }
    Shape sizes;
    for (const std::optional<Sym>& size : known) sizes.push_back(size.value());
    return {values, sizes};
  }

  /// Copies to write to, which have the layouts that the body was traced with.
  Tensors carry(const Tensors& initial, const Block& body) {
    Tensors carried;
    for (size_t i = 0; i < std::min(initial.size(), body.parameters.size()); ++i) {
      carried.push_back(clone(initial[i]));
      builder_.graph()[carried.back().value].traced = builder_.graph()[body.parameters[i]].traced;
    }
    return carried;
  }

  /// All are read before any is written, since one may be another's new value.
  void assign(const Tensors& targets, const Tensors& sources) {
    Tensors copies;
    for (size_t i = 0; i < targets.size(); ++i) copies.push_back(clone(sources.at(i)));
    for (size_t i = 0; i < targets.size(); ++i) builder_.write(targets[i], copies[i]);
  }

  Tensors whileLoop() {
    const Tensors carried = carry(tensors(2), block(1));
    const Tensors arguments = concat(carried, tensors(3));
    repeatWhile(
        builder_, [&](const Sym&) { return truthOf(call(0, arguments, 1)[0]); },
        [&](const Sym&) { assign(carried, call(1, arguments)); });
    return copiesOf(carried);
  }

  /// The results are the last carried values, and then what each step gave, stacked.
  Tensors scan(const Tensors& initial, const Tensors& sequences, const Tensors& others) {
    if (sequences.empty() || sequences[0].rank() == 0)
      throw Unsupported("it has nothing to step over");
    const Sym length = sequences[0].size(0);
    for (const Tensor& sequence : sequences) {
      builder_.require(equal(sequence.size(0), length), "sequences have the lengths {0} and {1}",
                       sequence.size(0), length);
    }
    const Tensors carried = carry(initial, block(0));
    Tensors stacked;
    for (size_t i = carried.size(); i < node_.results.size(); ++i) {
      const ir::Tensor traced = builder_.graph()[node_.results[i]];
      if (traced.shape.empty()) throw Unsupported("one of its results is not a stack");
      stacked.push_back(builder_.compute(with(traced.shape, 0, length),
                                         [&](const Index&) { return constant(traced.dtype, 0); }));
    }
    repeat(builder_, length, [&](const Sym& step) {
      const auto elements = [&](Tensors all) {
        for (Tensor& x : all) {
          x = builder_.view(x, without(x.shape, 0),
                            [&](const Index& i) { return inserted(i, 0, step); });
        }
        return all;
      };
      assign(concat(carried, elements(stacked)),
             call(0, concat(concat(carried, elements(sequences)), others)));
    });
    return concat(copiesOf(carried), stacked);
  }

  /// These take the layouts of the node's results.
  static Tensors copiesOf(Tensors all) {
    for (Tensor& x : all) x = clone(x);
    return all;
  }

  Builder& builder_;
  const Node& node_;
  BlockLowerer& blocks_;
};

}  // namespace

std::optional<Tensors> lowerHigherOrder(Builder& builder, const Node& node, BlockLowerer& blocks) {
  return HigherOrder(builder, node, blocks).lower();
}

}  // namespace aotc::lowering
