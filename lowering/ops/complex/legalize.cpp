#include "lowering/ops/complex/legalize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ir/complex.h"
#include "lowering/ops/complex/numbers.h"
#include "lowering/ops/complex/rules.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// By the values that the lowering knows them as. Any other is real, and stands for itself.
using HeldTensors = std::map<Value, Held>;

[[noreturn]] void refuse() { throw Unsupported("this use is not compiled for complex numbers"); }

/// `x`, with `change` applied to each of its operands.
Expr rebuilt(const Expr& x, const std::function<Expr(const Expr&)>& change) {
  const auto body = [&](const Index& fresh) {
    ir::Rewrite renaming;
    for (size_t k = 0; k < fresh.size(); ++k)
      renaming.variables.emplace_back(x->indices[k], fresh[k]);
    return change(rewrite(x->operands.back(), renaming));
  };
  Shape extents;
  for (const Sym& variable : x->indices) extents.push_back(extentOf(variable));
  if (x->op == Op::Reduce) return reduce(x->combine, extents, body);
  if (x->op == Op::Let)
    return let(change(x->operands[0]), extents[0], [&](const Sym& k) { return body({k}); });

  std::vector<Expr> all;
  for (const Expr& operand : x->operands) all.push_back(change(operand));
  switch (x->op) {
    case Op::Cast: return cast(all[0], x.dtype());
    case Op::Bitcast: return bitcast(all[0], x.dtype());
    case Op::Check: return check(all[0], all[1], all[2], all[3], x->message, x->location);
    default: return apply(x->op, std::move(all));
  }
}

/// Rewrites the expressions of one node. A float is complex if any of its operands is.
class ExprLegalizer {
 public:
  /// If the node's accumulator is complex, `ownPart` says which part of it can be read.
  explicit ExprLegalizer(const HeldTensors& held, std::optional<Sym> ownPart = {})
      : held_(held), ownPart_(std::move(ownPart)) {}

  bool isComplex(const Expr& x) {
    if (!isFloat(x.dtype())) return false;
    if (x->op == Op::Accumulator) return ownPart_.has_value();
    if (x->op == Op::Load) return held_.contains(x->source) && held_.at(x->source).isComplex;
    if (const auto found = isComplex_.find(x.hash()); found != isComplex_.end())
      return found->second;
    return isComplex_[x.hash()] = hasComplexOperand(x);
  }

  /// Of an expression that is not complex itself.
  Expr real(const Expr& x) {
    return remembered(x.hash(), [&] {
      if (x->op == Op::Load && held_.contains(x->source))
        return held_.at(x->source).part(x->indices, 0);
      if (x->operands.empty()) return x;
      if (!hasComplexOperand(x)) return rebuilt(x, [&](const Expr& y) { return real(y); });
      if (x->op == Op::Equal) return complex::eq(whole(x->operands[0]), whole(x->operands[1]));
      if (x->op != Op::Cast) refuse();
      const Complex z = whole(x->operands[0]);
      if (x.dtype() != DType::Bool) return cast(z.re, x.dtype());
      return cast(z.re, DType::Bool) | cast(z.im, DType::Bool);
    });
  }

  /// The real part for 0, and the imaginary one for 1.
  Expr part(const Expr& x, const Sym& which) {
    if (!isComplex(x)) return partOfReal(real(x), which);
    return remembered(x.hash().add(which.hash()), [&] { return findPart(x, which); });
  }

 private:
  bool hasComplexOperand(const Expr& x) {
    return std::ranges::any_of(x->operands, [&](const Expr& y) { return isComplex(y); });
  }

  Complex whole(const Expr& x) { return {part(x, 0), part(x, 1)}; }

  Expr remembered(const ir::Hash& key, const std::function<Expr()>& make) {
    if (const auto found = done_.find(key); found != done_.end()) return found->second;
    return done_.emplace(key, make()).first->second;
  }

  Expr findPart(const Expr& x, const Sym& which) {
    const std::vector<Expr>& operands = x->operands;
    switch (x->op) {
      case Op::Load: return held_.at(x->source).part(x->indices, which);
      case Op::Accumulator:
        if (which != ownPart_) refuse();
        return x;
      case Op::Mul:
        if (!isComplex(operands[0])) return real(operands[0]) * part(operands[1], which);
        if (!isComplex(operands[1])) return part(operands[0], which) * real(operands[1]);
        return (whole(operands[0]) * whole(operands[1])).part(which);
      case Op::Div:
        if (!isComplex(operands[1])) return part(operands[0], which) / real(operands[1]);
        return (whole(operands[0]) / whole(operands[1])).part(which);
      case Op::Reduce:
        if (x->combine != Op::Add) refuse();
        [[fallthrough]];
      case Op::Cast:
      case Op::Neg:
      case Op::Add:
      case Op::Sub:
      case Op::Select:
      case Op::If:
      case Op::Let:
      case Op::Check:
        return rebuilt(
            x, [&](const Expr& y) { return isFloat(y.dtype()) ? part(y, which) : real(y); });
      default: refuse();
    }
  }

  const HeldTensors& held_;
  std::optional<Sym> ownPart_;
  std::map<ir::Hash, bool> isComplex_;
  std::map<ir::Hash, Expr> done_;
};

ir::Strided layoutOfPairs(const ir::Strided& layout) {
  return ir::asReal({.dtype = ir::kComplex64, .traced = layout}).traced.value();
}

ir::Strided layoutOfNumbers(ir::Strided pairs) {
  pairs.strides.pop_back();
  for (Sym& stride : pairs.strides) stride = floorDiv(stride, 2);
  return {pairs.strides, floorDiv(pairs.offset, 2)};
}

/// Gives the builder, for each of a lowering's nodes, those that do the same to held tensors.
class Legalizer {
 public:
  explicit Legalizer(Builder& builder) : builder_(builder), graph_(builder.graph()) {}

  /// A new value, by which a lowering can know the tensor.
  Value introduce(const Held& operand) {
    const DType dtype = operand.tensor.dtype;
    std::optional<ir::Strided> traced = operand.tensor.traced;
    if (traced && operand.isComplex) traced = layoutOfNumbers(*traced);
    const Value value = graph_.add({.dtype = operand.isComplex ? ir::pairOf(dtype) : dtype,
                                    .shape = operand.shape(),
                                    .traced = traced});
    held_.emplace(value, operand);
    return value;
  }

  Held heldOf(Value value) const {
    const auto found = held_.find(value);
    return found != held_.end() ? found->second : Held{builder_.tensor(value)};
  }

  void add(Node node) {
    if (const auto* view = node.getIf<prim::View>()) return addView(node.results[0], view->element);
    if (node.is<prim::StridedView>()) return addStridedView(node);
    if (node.is<prim::Write>()) return addWrite(node.as<prim::Write>());
    if (node.is<ir::AtenCall>()) return define(node.results[0], ofMarker(node));
    if (std::ranges::none_of(operandsOf(node), [&](Value x) { return heldOf(x).isComplex; })) {
      replaceOperands(node, [&](Value operand) { return heldOf(operand).resolved().value; });
      return builder_.append(std::move(node));
    }
    const Value result = node.results.at(0);
    if (node.is<prim::Compute>()) return addCompute(result, bodyOf(node));
    if (node.is<prim::Scatter>()) return addScatter(result, node.as<prim::Scatter>());
    if (node.is<prim::Scan>()) return addScan(result, node.as<prim::Scan>());
    if (node.is<prim::Product>()) return addProduct(result, node.as<prim::Product>());
    refuse();
  }

 private:
  void define(Value result, const Held& held) {
    // A lowering may have said how its tensor lies.
    if (const std::optional<ir::Strided> traced = graph_[result].traced)
      graph_[held.tensor.value].traced = held.isComplex ? layoutOfPairs(*traced) : *traced;
    held_.insert_or_assign(result, held);
  }

  void addView(Value result, const Expr& element) {
    Held view = heldOf(element->source);
    const Shape shape = graph_[result].shape;
    view.tensor = builder_.view(
        view.tensor, view.isComplex ? concat(shape, {2}) : shape, [&](const Index& i) {
          return concat(element->indices, sliceOf(i, shape.size(), i.size()));
        });
    define(result, view);
  }

  void addStridedView(const Node& node) {
    const auto& strided = node.as<prim::StridedView>();
    const Shape shape = graph_[node.results[0]].shape;
    const ir::Strided layout = {strided.strides, strided.offset};
    Held view = heldOf(strided.source);
    view.tensor = view.isComplex
                      ? builder_.stridedView(view.tensor, concat(shape, {2}), layoutOfPairs(layout))
                      : builder_.stridedView(view.tensor, shape, layout);
    define(node.results[0], view);
  }

  void addWrite(const prim::Write& write) {
    const Held target = heldOf(write.target);
    const Held source = heldOf(write.source);
    if (source.isComplex && !target.isComplex) refuse();
    builder_.write(target.tensor,
                   source.convertedTo(target.isComplex).storedWith(target.signs).tensor);
  }

  /// Of a node from parts.h.
  Held ofMarker(const Node& node) {
    Held x = heldOf(node.aten().arg("self").get<Value>());
    const std::string& op = node.op();
    const bool isConjugate = x.signs.real != x.signs.imaginary;
    if (op == "aten._conj.default") {
      x.signs.imaginary = x.signs.imaginary != x.isComplex;
    } else if (op == "aten._neg_view.default") {
      x.signs = {!x.signs.real, !x.signs.imaginary};
    } else if (op == "aten.resolve_conj.default") {
      if (isConjugate) x = x.storedWith({});
    } else if (op == "aten.resolve_neg.default") {
      if (x.signs.real) x = x.storedWith({});
    } else if (op == "aten.view_as_complex.default") {
      x.isComplex = true;
    } else if (op == "aten.real.default" || op == "aten.imag.default") {
      const bool isReal = op == "aten.real.default";
      if (!x.isComplex && isReal) return x;
      const bool isNegated = isReal ? x.signs.real : x.signs.imaginary;
      return {
          selectAt(x.convertedTo(true).tensor, -1, isReal ? 0 : 1), false, {isNegated, isNegated}};
    } else {
      const Tensor base = x.tensor;
      x = (isConjugate ? x.storedWith({}) : x).convertedTo(true);
      x.isComplex = false;
      // Eager allows this only where an input was itself a conjugate view.
      if (isConjugate && op == "aten.view_as_real.default") builder_.standIn(x.tensor, base, op);
    }
    return x;
  }

  void addCompute(Value result, const Expr& body) {
    const ir::Tensor made = graph_[result];
    ExprLegalizer legalizer(held_);
    if (!legalizer.isComplex(body)) {
      const auto element = [&](const Index&) { return legalizer.real(body); };
      return define(result, {builder_.stored(made.shape, made.order, element)});
    }
    const Order order =
        made.order.empty() ? Order() : concat(made.order, {static_cast<int>(made.shape.size())});
    const auto element = [&](const Index& i) { return legalizer.part(body, i.back()); };
    define(result, {builder_.stored(concat(made.shape, {2}), order, element), true});
  }

  void addScatter(Value result, const prim::Scatter& scatter) {
    const bool isComplex =
        heldOf(scatter.base).isComplex || ExprLegalizer(held_).isComplex(scatter.value);
    if (!isComplex) refuse();
    HeldTensors held = held_;
    const Held base = heldOf(scatter.base).convertedTo(true).storedWith({});
    held.insert_or_assign(scatter.base, base);
    const Shape domain = concat(scatter.extents, {2});
    const Sym which = indexOver(domain).back();
    ExprLegalizer legalizer(held, which);
    const Tensor pairs = builder_.scatter(
        base.tensor, domain, [&](const Index&) { return legalizer.part(scatter.target, which); },
        [&](const Index&, const Expr&) { return legalizer.part(scatter.value, which); },
        scatter.distinct);
    define(result, {pairs, true});
  }

  void addScan(Value result, prim::Scan scan) {
    const ir::Tensor made = graph_[result];
    if (ExprLegalizer legalizer(held_); !legalizer.isComplex(scan.step)) {
      scan.step = legalizer.real(scan.step);
      return define(result, {builder_.emit(scan, made.dtype, made.shape)});
    }
    const Shape shape = concat(made.shape, {2});
    const Sym which = indexOver(shape).back();
    ExprLegalizer legalizer(held_, which);
    scan.step = legalizer.part(scan.step, which);
    scan.initial = legalizer.part(scan.initial, which);
    define(result, {builder_.emit(scan, made.dtype, shape), true});
  }

  /// The operand's element as a load of its real parts and, if it has any, of its imaginary ones.
  std::vector<Expr> planesOf(const Expr& element) {
    if (element->op != Op::Load) refuse();
    const Held x = heldOf(element->source);
    std::vector<Expr> planes;
    for (int which = 0; which < (x.isComplex ? 2 : 1); ++which) {
      const auto part = [&](const Index& i) { return x.part(i, which); };
      planes.push_back(builder_.compute(x.shape(), part)(element->indices));
    }
    return planes;
  }

  /// As up to four real products.
  void addProduct(Value result, prim::Product product) {
    const Shape shape = graph_[result].shape;
    const std::vector<Expr> epilogues = std::exchange(product.epilogues, {});
    const std::vector<Expr> lefts = planesOf(product.lhs.element);
    const std::vector<Expr> rights = planesOf(product.rhs.element);
    product.rounding = prim::Product::Rounding::Forbidden;
    // By the power of i that they carry.
    std::array<std::optional<Expr>, 3> sums;
    for (size_t l = 0; l < lefts.size(); ++l) {
      for (size_t r = 0; r < rights.size(); ++r) {
        product.lhs.element = lefts[l];
        product.rhs.element = rights[r];
        const Expr term = builder_.emit(product, product.accumulator, shape)(indexOver(shape));
        std::optional<Expr>& sum = sums.at(l + r);
        sum = sum ? *sum + term : term;
      }
    }
    const Complex total = {sums[2] ? *sums[0] - *sums[2] : *sums[0],
                           sums[1].value_or(constant(product.accumulator, 0))};
    const auto element = [&](const Index& i) { return total.part(i.back()); };
    define(result, {builder_.compute(concat(shape, {2}), element), true});
    Expr value = load(result, product.accumulator, indexOver(shape));
    for (const Expr& step : epilogues) value = withAccumulator(step, value);
    if (!epilogues.empty()) addCompute(result, value);
  }

  Builder& builder_;
  Graph& graph_;
  HeldTensors held_;
};

/// The node as its lowering is to see it, and its operands.
class Disguise {
 public:
  Disguise(Builder& builder, Legalizer& legalizer, const Node& node, const ComplexTensors& complex,
           const std::function<Held(Value)>& operandOf)
      : builder_(builder), legalizer_(legalizer), node_(node) {
    for (const Value operand : operandsOf(node)) addOperand(operand, operandOf(operand));
    for (ir::NamedArg& arg : node_.aten().args) replaceComplex(arg.value);
    Graph& graph = builder.graph();
    for (Value& result : node_.results) {
      if (!complex.has(result)) continue;
      use_.givesComplex = true;
      ir::Tensor traced = graph[result];
      traced.shape.pop_back();
      if (traced.traced) traced.traced = layoutOfNumbers(*traced.traced);
      result = graph.add(std::move(traced));
    }
  }

  const Node& node() const { return node_; }
  const ComplexUse& use() const { return use_; }

  Tensor operand(Value value, Builder& scratch) const {
    Tensor tensor = operands_.at(value);
    tensor.builder = &scratch;
    return tensor;
  }

 private:
  Tensor& addOperand(Value name, const Held& held) {
    use_.takesComplex = use_.takesComplex || held.isComplex;
    const Value value = legalizer_.introduce(held);
    return operands_[name] = {.value = value,
                              .dtype = held.tensor.dtype,
                              .shape = held.shape(),
                              .traced = builder_.graph()[value].traced};
  }

  void replaceComplex(Arg& arg) {
    if (const auto* dtype = arg.getIf<DType>()) {
      arg.content = ir::partOf(*dtype);
    } else if (const auto parts = complexOf(arg)) {
      const Complex z = {constant(DType::F64, parts->first), constant(DType::F64, parts->second)};
      const Tensor pair = builder_.compute({2}, [&](const Index& i) { return z.part(i[0]); });
      // As a Python number, it does not widen the result.
      Tensor& number = addOperand(pair.value, {pair, true});
      number.number = load(number.value, DType::F64, {});
      arg.content = pair.value;
      // Lowerings know a factor of 0, and an exponent of 2, when they see one.
      if (z.im == constant(DType::F64, 0)) arg.content = parts->first;
    } else if (auto* list = std::get_if<Arg::List>(&arg.content)) {
      for (Arg& item : *list) replaceComplex(item);
    }
  }

  Builder& builder_;
  Legalizer& legalizer_;
  Node node_;
  std::map<Value, Tensor> operands_;
  ComplexUse use_{};
};

/// One with no nodes, that draws random numbers as `builder` would.
Builder scratchBeside(Builder& builder) {
  Builder scratch(builder.graph());
  scratch.setSeed(builder.seed());
  for (const Sym& iteration : builder.iterations())
    scratch.append({.prim = prim::Loop{}, .binds = {iteration}});
  scratch.takeNodes();
  return scratch;
}

}  // namespace

std::vector<Held> lowerComplex(Builder& builder, const Node& node, const Operator& op,
                               const ComplexTensors& complex,
                               const std::function<Held(Value)>& operandOf) {
  Legalizer legalizer(builder);
  const Disguise disguise(builder, legalizer, node, complex, operandOf);
  Builder scratch = scratchBeside(builder);
  scratch.setLocation(node.location);
  const Call call(scratch, disguise.node(), op.parameters,
                  [&](Value value) { return disguise.operand(value, scratch); });
  Tensors made = lowerByComplexRule(op, call, disguise.use()).tensors;
  for (Tensor& result : made) {
    if (result.number) result = clone(result);
  }
  for (Node& primitive : scratch.takeNodes()) legalizer.add(std::move(primitive));

  std::vector<Held> results;
  for (size_t i = 0; i < made.size(); ++i) {
    const bool isComplex = i < node.results.size() && complex.has(node.results[i]);
    results.push_back(legalizer.heldOf(made[i].value).convertedTo(isComplex));
  }
  return results;
}

}  // namespace aotc::lowering
