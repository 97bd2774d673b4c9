#include "lowering/ops/builder.h"

#include <algorithm>

namespace aotc::lowering {

std::string quoting(std::string message, std::string_view first, std::string_view second) {
  for (const auto& [mark, text] : {std::pair{"{0}", first}, {"{1}", second}}) {
    if (const size_t at = message.find(mark); at != std::string::npos) message.replace(at, 3, text);
  }
  return message;
}

int Tensor::axis(int64_t dim) const {
  const int count = std::max(rank(), 1);
  if (dim < -count || dim >= count) {
    throw Unsupported("dimension {} is out of range for a tensor of rank {}", dim, rank());
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

Expr Tensor::operator()(const Index& index) const {
  if (index.size() != shape.size()) {
    throw InternalError("{} indices for a tensor of rank {}", index.size(), rank());
  }
  return number ? *number : load(value, dtype, index);
}

Expr Tensor::broadcast(const Index& index) const {
  if (index.size() < shape.size()) {
    throw Unsupported("cannot broadcast a tensor of rank {} to rank {}", rank(), index.size());
  }
  Index own = sliceOf(index, index.size() - shape.size(), index.size());
  for (size_t d = 0; d < own.size(); ++d) {
    if (shape[d] == 1) own[d] = 0;
  }
  return (*this)(own);
}

void Builder::setOrigin(int location, std::vector<ir::Origin> origins) {
  location_ = location;
  origins_ = std::move(origins);
}

void Builder::append(Node node) {
  if (node.is<prim::Loop>()) iterations_.push_back(node.binds.at(0));
  if (node.is<prim::EndLoop>()) iterations_.pop_back();
  nodes_.push_back(std::move(node));
}

Tensor Builder::tensor(Value value) {
  const ir::Tensor& info = graph_[value];
  return {.builder = this, .value = value, .dtype = info.dtype, .shape = info.shape};
}

Tensor Builder::number(const Expr& value) {
  return {.builder = this, .dtype = value.dtype(), .number = value};
}

Tensor Builder::emit(ir::Prim prim, DType dtype, const Shape& shape) {
  const Value result = graph_.add({.dtype = dtype, .shape = shape});
  nodes_.push_back({.prim = std::move(prim), .results = {result}, .location = location_});
  if (!nodes_.back().is<prim::Compute>()) nodes_.back().origins = origins_;
  return tensor(result);
}

Tensor Builder::compute(const Shape& shape, const ElementFn& element) {
  const Expr body = element(indexOver(shape));
  return emit(prim::Compute{body}, body.dtype(), shape);
}

Tensor Builder::stored(const Shape& shape, const Order& order, const ElementFn& element) {
  Tensor result = compute(shape, element);
  graph_[result.value].order = order;
  return result;
}

Tensor Builder::view(const Tensor& base, const Shape& shape,
                     const std::function<Index(const Index&)>& source) {
  const Expr body = base(source(indexOver(shape)));
  if (base.number) return emit(prim::Compute{body}, base.dtype, shape);
  Tensor result = emit(prim::View{body}, base.dtype, shape);
  roots_[result.value] = rootOf(base);
  return result;
}

Tensor Builder::stridedView(const Tensor& base, const Shape& shape, const ir::Strided& layout) {
  Tensor result =
      emit(prim::StridedView{base.value, layout.strides, layout.offset}, base.dtype, shape);
  roots_[result.value] = rootOf(base);
  return result;
}

Value Builder::rootOf(const Tensor& x) const {
  const auto found = roots_.find(x.value);
  return found == roots_.end() ? x.value : found->second;
}

void Builder::standIn(const Tensor& copy, const Tensor& base, std::string_view op) {
  frozen_[rootOf(copy)] = frozen_[rootOf(base)] = op;
}

void Builder::write(const Tensor& target, const Tensor& source) {
  if (const auto found = frozen_.find(rootOf(target)); found != frozen_.end()) {
    throw Unsupported("it writes to storage shared through {}; clone the tensor first",
                      found->second);
  }
  for (int d = 1; d <= std::min(source.rank(), target.rank()); ++d) {
    if (source.size(-d) == 1) continue;
    require(equal(source.size(-d), target.size(-d)), "cannot write {0} elements over {1}",
            source.size(-d), target.size(-d));
  }
  const bool fits = !source.number && source.dtype == target.dtype && source.shape == target.shape;
  const Tensor contents = fits ? source : compute(target.shape, [&](const Index& i) {
    return cast(source.broadcast(i), target.dtype);
  });
  nodes_.push_back({.prim = prim::Write{target.value, contents.value}, .location = location_});
}

Tensor Builder::scatter(const Tensor& base, const Shape& domain, const ElementFn& target,
                        const std::function<Expr(const Index&, const Expr&)>& value,
                        bool distinct) {
  const Index index = indexOver(domain);
  return emit(prim::Scatter{.base = base.value,
                            .extents = domain,
                            .target = target(index),
                            .value = cast(value(index, accumulator(base.dtype)), base.dtype),
                            .distinct = distinct},
              base.dtype, base.shape);
}

void Builder::bind(const Sym& symbol, const Tensor& source) {
  // With a `value` in place of its source, the host need not wait for a device.
  if (source.number && source.dtype == DType::I64 &&
      ((*source.number)->op == Op::Index || (*source.number)->op == Op::Constant)) {
    const Expr& number = *source.number;
    const Sym value = number->op == Op::Index ? number->indices[0] : number->integer;
    return append({.prim = prim::Item{.value = value}, .binds = {symbol}, .location = location_});
  }
  const DType integral = source.dtype == DType::Bool ? DType::Bool : DType::I64;
  const Tensor scalar = compute({}, [&](const Index&) {
    return cast(source(Index(source.rank())), isFloat(source.dtype) ? DType::F64 : integral);
  });
  nodes_.push_back({.prim = prim::Item{scalar.value}, .binds = {symbol}, .location = location_});
}

Sym Builder::measure(const Tensor& source, int64_t hint, ir::Interval range) {
  Sym symbol = Sym::symbol(fmt::format("n{}", graph_.tensors.size()), range, hint);
  bind(symbol, source);
  return symbol;
}

void Builder::require(const Sym& holds, std::string message, const Sym& first, const Sym& second) {
  if (holds == 1) return;
  if (holds == 0) throw Unsupported("{}", quoting(message, first.str(), second.str()));
  nodes_.push_back(
      {.prim = prim::Assert{holds, std::move(message), first, second}, .location = location_});
}

Expr Builder::check(const Expr& holds, const Expr& value, std::string message) const {
  const Expr unused = ir::indexValue(0);
  return ir::check(holds, value, unused, unused, std::move(message), location_);
}

Expr Builder::lookup(const Expr& position, const Sym& extent, bool countsFromEnd,
                     const std::function<Expr(const Sym&)>& body) const {
  const Expr given = cast(position, DType::I64);
  const Expr size = indexValue(extent);
  const Expr index = countsFromEnd ? select(given < 0, given + size, given) : given;
  const Expr checked =
      ir::check((index >= 0) & (index < size), index, given, size,
                "index {0} is out of range for a dimension of size {1}", location_);
  return let(checked, extent, body);
}

}  // namespace aotc::lowering
