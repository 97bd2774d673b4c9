#include "lowering/cuda/select.h"

#include <algorithm>
#include <utility>

#include "lowering/cuda/attention.h"
#include "lowering/cuda/bytes.h"
#include "lowering/cuda/library.h"
#include "lowering/cuda/quantized.h"
#include "lowering/cuda/unfold.h"
#include "lowering/direct.h"
#include "lowering/grouped/groups.h"
#include "lowering/ops/copies.h"
#include "lowering/precision.h"

namespace aotc::lowering {
namespace {

using Operand = prim::Product::Operand;

/// From the index of a channels-last tensor to that of ATen's.
Index channelsFirst(Index index) {
  std::rotate(index.begin() + 1, index.end() - 1, index.end());
  return index;
}

Index channelsLast(Index index) {
  std::rotate(index.begin() + 1, index.begin() + 2, index.end());
  return index;
}

/// The fast kernels of tensor cores need each line of a matrix aligned to 16 bytes. Returns what
/// the depth and the columns are therefore made multiples of, or 1 if that would cost more than it
/// gains.
int64_t alignedLengthFor(const Matmul& m) {
  constexpr int64_t kFewestRows = 64;
  constexpr int64_t kShortestSide = 128;
  const auto isLong = [](const Sym& side) { return side.constant().value_or(0) >= kShortestSide; };
  const DType dtype = m.product.rhs.dtype;
  const bool gains = (isHalf(dtype) || m.product.tf32) && m.batch.empty() && isLong(m.depth) &&
                     isLong(m.columns) && product(m.rows).hint() >= kFewestRows &&
                     product(m.product.extents).hint() >= int64_t{1} << 27;
  return gains ? 16 / byteSize(dtype) : 1;
}

class Selector {
 public:
  explicit Selector(Graph& graph)
      : graph_(graph), flow_(graph), builder_(graph), narrow_(builder_) {}

  void run() {
    for (const Node& node : graph_.body.nodes) {
      builder_.setOrigin(node.location, node.origins);
      if (!node.is<prim::Product, prim::Attention>() || flow_.isConstant(node.results[0])) {
        builder_.append(node);
      } else if (node.is<prim::Attention>()) {
        selectCudaAttention(builder_, node);
      } else {
        selectProduct(node);
      }
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  void selectProduct(const Node& node) {
    const auto& product = node.as<prim::Product>();
    const std::optional<grouped::Groups> groups = grouped::groupsOf(flow_, node.results[0]);
    if (suitsLibrary(product) && groups) {
      finish(builder_, node, multiplyGroups(Matmul(builder_, node), groups->count));
    } else if (suitsLibrary(product)) {
      const ElementFn sums =
          product.window ? convolve(Convolution(builder_, node)) : multiply(Matmul(builder_, node));
      const DType dtype = graph_[node.results[0]].dtype;
      define(builder_, node, [&](const Index& i) { return cast(sums(i), dtype); });
    } else if (product.window) {
      finish(builder_, node, Convolution(builder_, node).direct());
    } else if (product.lhs.quantization) {
      selectCudaBytes(builder_, flow_, node);
    } else if (product.rhs.quantization) {
      selectCudaQuantized(builder_, node, groups ? groups->count.hint() : 1);
    } else {
      finish(builder_, node, Matmul(builder_, node).direct());
    }
  }

  Tensor dense(const Shape& shape, const ElementFn& element) {
    return builder_.stored(shape, rowMajor(shape.size()), element);
  }

  /// A copy of an unselected product's bias, as the library reads it.
  Tensor denseBias(const prim::Product& product, const Expr& bias) {
    return dense({product.extents[product.columns]}, [&](const Index& i) {
      const Index index = with(Index(product.extents.size()), product.columns, i[0]);
      return narrow_(product.rhs, at(bias, product.extents, index));
    });
  }

  /// Completes `call` with what it has in common with the product that it stands for.
  Tensor emitCall(prim::Product call, const prim::Product& product,
                  const LibraryEpilogue& epilogue) {
    const DType result = libraryResultType(flow_, product);
    call.columns = call.rank - 1;
    call.lhs.dtype = product.lhs.dtype;
    call.rhs.dtype = product.rhs.dtype;
    call.accumulator = product.accumulator;
    call.tf32 = product.tf32;
    call.epilogues = epilogue.steps(call, result);
    call.method = prim::Product::Method::Library;
    return builder_.emit(call, result, sliceOf(call.extents, 0, call.rank));
  }

  /// A copy of an operand, whose dimension `axis` is its depth, with zeros after that up to a
  /// multiple of `unit`.
  Tensor paddedCopy(const Shape& shape, const Order& order, size_t axis, int64_t unit,
                    const ElementFn& element) {
    const Shape padded = with(shape, axis, ceilDiv(shape[axis], unit) * unit);
    return builder_.stored(padded, order, [&](const Index& i) {
      return padded == shape ? element(i) : guarded(less(i[axis], shape[axis]), element(i), 0);
    });
  }

  Tensor rightOperand(const Matmul& m, int64_t unit) {
    // The depth as a weight spells it is fixed, whatever the other operand's is.
    const Value first = findAll(m.product.rhs.element, Op::Load).at(0)->source;
    const Shape shape = with(graph_[first].shape, m.batch.size() + 1, m.columns);
    // Tensor cores read both operands fastest along the depth.
    Order order = rowMajor(shape.size());
    if (flow_.isConstant(first) || mod(m.columns, unit) != 0)
      std::swap(order.back(), order.end()[-2]);
    return paddedCopy(shape, order, m.batch.size(), unit,
                      [&](const Index& i) { return narrow_(m.product.rhs, m.rhs(i)); });
  }

  ElementFn multiply(const Matmul& m) {
    const int64_t unit = alignedLengthFor(m);
    const DType dtype = m.product.lhs.dtype;
    const Tensor lhs = paddedCopy(m.lhs.shape, rowMajor(m.lhs.rank()), m.lhs.rank() - 1, unit,
                                  [&](const Index& i) { return cast(m.lhs(i), dtype); });
    const Tensor rhs = rightOperand(m, unit);
    const auto multiplyColumns = [&](const Sym& first, const Sym& count) {
      const Shape extents = {product(m.batch), product(m.rows), count,
                             ceilDiv(m.depth, unit) * unit};
      const Index v = indexOver(extents);
      const Index row = concat(unflatten(v[0], m.batch), unflatten(v[1], m.rows));
      const prim::Product call{
          .extents = extents,
          .rank = 3,
          .batch = {0},
          .lhs = {lhs(concat(row, {v[3]}))},
          .rhs = {rhs(concat(unflatten(v[0], m.batch), {v[3], first + v[2]}))}};
      LibraryEpilogue epilogue = LibraryEpilogue::match(m.product).value();
      if (auto& bias = epilogue.bias) bias = denseBias(m.product, *bias)({first + v[2]});
      if (auto& addend = epilogue.addend) {
        const Tensor x = builder_.tensor((*addend)->source);
        addend = dense(with(x.shape, row.size(), count), [&](const Index& i) {
          return cast(x(with(i, row.size(), first + i.back())), dtype);
        })(concat(row, {v[2]}));
      }
      return emitCall(call, m.product, epilogue);
    };
    return [sums = inAlignedColumns(m.columns, unit, multiplyColumns), batch = m.batch,
            rows = m.rows](const Index& i) {
      return sums({flatten(sliceOf(i, 0, batch.size()), batch),
                   flatten(sliceOf(i, batch.size(), i.size() - 1), rows), i.back()});
    };
  }

  /// A library would need the host to know each group's rows.
  ElementFn multiplyGroups(const Matmul& m, const Sym& count) {
    const DType dtype = m.product.rhs.dtype;
    ElementFn right = [&](const Index& i) { return narrow_(m.product.rhs, m.rhs(i)); };
    if (flow_.isConstant(m.product.rhs.element))
      right = builder_.stored({m.depth, m.columns}, {1, 0}, right);
    const Shape extents = {m.rows.at(0), m.columns, m.depth};
    const Index v = indexOver(extents);
    const prim::Product tiled{.extents = extents,
                              .rank = 2,
                              .columns = 1,
                              .lhs = {cast(m.lhs({v[0], v[2]}), dtype), dtype},
                              .rhs = {right({v[2], v[1]}), dtype},
                              .accumulator = m.product.accumulator,
                              .method = prim::Product::Method::Tiled};
    if (extents[0].bounds().max > count.hint())
      return builder_.emit(tiled, tiled.accumulator, without(extents, 2));
    // So few rows hardly share a matrix.
    const Expr term =
        cast(tiled.lhs.element, tiled.accumulator) * cast(tiled.rhs.element, tiled.accumulator);
    return [term, extents](const Index& i) {
      return reduce(Op::Add, {extents[2]},
                    [&](const Index& k) { return at(term, extents, concat(i, k)); });
    };
  }

  /// A load, over variables of its own, of a copy that has its channels last.
  Expr channelsLastCopy(const Operand& operand, const Tensor& x) {
    return channelsLastCopy(operand, Unfolded::Operand::of(x));
  }

  Expr channelsLastCopy(const Operand& operand, const Unfolded::Operand& x) {
    const Shape shape = channelsLast(x.shape);
    return dense(shape, [&](const Index& i) {
      const auto [exists, element] = x.at(channelsFirst(i));
      return guarded(exists, narrow_(operand, element), 0);
    })(indexOver(shape));
  }

  ElementFn convolve(const Convolution& c) {
    const Shape shape = channelsLast(sliceOf(c.product.extents, 0, c.product.rank));
    const Unfolded operands = unfold(c);
    const prim::Product call{
        .extents = concat(shape, without(channelsLast(operands.weight.shape), 0)),
        .rank = c.product.rank,
        .lhs = {channelsLastCopy(c.product.lhs, operands.input)},
        .rhs = {channelsLastCopy(c.product.rhs, operands.weight)},
        .window = operands.window};
    LibraryEpilogue epilogue = LibraryEpilogue::match(c.product).value();
    if (auto& bias = epilogue.bias) bias = denseBias(c.product, *bias)({indexOver(shape).back()});
    if (auto& addend = epilogue.addend)
      addend = channelsLastCopy(c.product.rhs, builder_.tensor((*addend)->source));
    return [sums = emitCall(call, c.product, epilogue)](const Index& i) {
      return sums(channelsLast(i));
    };
  }

  Graph& graph_;
  Dataflow flow_;
  Builder builder_;
  OperandCaster narrow_;
};

}  // namespace

void selectForGpu(Graph& graph) { Selector(graph).run(); }

}  // namespace aotc::lowering
