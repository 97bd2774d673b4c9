#include "lowering/cpu/contraction.h"

#include <algorithm>
#include <array>

#include "lowering/ops/copies.h"
#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

/// How many of these make a word.
int inWord(const Expr& element) { return std::max(4 / byteSize(element.dtype()), 1); }

Sym wholeWords(const Sym& count, const Expr& element) {
  return ceilDiv(count, inWord(element)) * inWord(element);
}

struct Panel {
  int width;
  /// Narrow panels keep fewer accumulators busy, which counts against them.
  double costPerColumn;

  double costOf(const Sym& columns) const {
    return static_cast<double>(ceilDiv(columns, width).hint() * width) * costPerColumn;
  }
};

// Each is a multiple of a cache line, and so suits every vector width.
Panel bestPanel(const Sym& columns) {
  constexpr std::array<Panel, 5> kPanels = {
      {{64, 1}, {80, 1.04}, {48, 1.04}, {32, 1.15}, {16, 1.6}}};
  if (!columns.constant()) return kPanels[0];
  return std::ranges::min(kPanels, {}, [&](const Panel& panel) { return panel.costOf(columns); });
}

}  // namespace

Contraction contract(const Matmul& m, const Operands& operands) {
  const Tensor& a = m.lhs;
  const size_t last = a.shape.size() - 1;
  const Sym depth = wholeWords(m.depth, operands.lhs(indexOver(a.shape)));
  const Tensor rows =
      a.builder->stored(with(a.shape, last, depth), rowMajor(a.rank()), [&](const Index& i) {
        const Index nearest = with(i, last, min(i.back(), m.depth - 1));
        return guarded(less(i.back(), m.depth), operands.lhs(i), operands.padding(nearest));
      });
  return {.result = with(a.shape, last, m.columns),
          .batch = m.product.batch,
          .depth = {depth},
          .lhs = [=](const Index& i, const Index& k) { return rows(with(i, last, k[0])); },
          .rhs =
              [&m, rhs = operands.rhs](const Index& i, const Index& k) {
                const Index own = concat(sliceOf(i, 0, m.batch.size()), {k[0], i.back()});
                return guarded(less(k[0], m.depth), rhs(own), 0);
              }};
}

Contraction contract(const Convolution& c, const Operands& operands) {
  const size_t dims = c.kernel.size();
  Shape reach;
  for (size_t d = 0; d < dims; ++d) {
    const Sym needed = c.reach(d);
    reach.push_back(max(needed, c.input.shape[d + 2] + c.padding[d]));
    if (c.padding[d] == 0 && lessEqual(needed, c.input.shape[d + 2]) == 1)
      reach.back() = c.input.shape[d + 2];
  }
  const Sym inputs = wholeWords(c.inputsPerGroup, operands.lhs(indexOver(c.input.shape)));
  const bool isWhole = inputs == c.inputsPerGroup;
  const Shape shape =
      concat(concat({c.input.size(0)}, reach), {isWhole ? c.input.size(1) : c.groups * inputs});
  const Tensor source = c.builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const Index own = unflatten(i.back(), {c.groups, inputs});
    const Sym channel =
        isWhole ? i.back() : own[0] * c.inputsPerGroup + min(own[1], c.inputsPerGroup - 1);
    const Index place = c.unpadded(i[0], channel, sliceOf(i, 1, dims + 1));
    return guarded(both(isInside(c.input, place, 2), isWhole ? 1 : less(own[1], c.inputsPerGroup)),
                   operands.lhs(place), operands.padding(place));
  });

  // The channels of neighbouring taps lie side by side, and make one longer run.
  const bool joins = c.groups == 1 && c.dilation.back() == 1;
  const Shape run = {c.kernel.back(), inputs};
  const auto tapAndChannel = [=](const Index& k) {
    return joins ? concat(without(k, dims - 1), unflatten(k.back(), run)) : k;
  };
  return {.result = concat(concat({c.input.size(0)}, c.places), {c.groups, c.outputsPerGroup}),
          .batch = {static_cast<int>(dims) + 1},
          .depth = joins ? with(c.kernel, dims - 1, ir::product(run)) : concat(c.kernel, {run[1]}),
          .lhs =
              [=, &c](const Index& i, const Index& depth) {
                const Index k = tapAndChannel(depth);
                const Sym channel = i[dims + 1] * inputs + k.back();
                return source(concat(concat({i[0]}, c.tap(sliceOf(i, 1, dims + 1), k)), {channel}));
              },
          .rhs =
              [=, &c, rhs = operands.rhs](const Index& i, const Index& depth) {
                const Index k = tapAndChannel(depth);
                const Sym channel = i[dims + 1] * c.outputsPerGroup + i.back();
                return guarded(isWhole ? 1 : less(k.back(), c.inputsPerGroup),
                               rhs(concat({channel, k.back()}, without(k, dims))), 0);
              },
          .place =
              [&c](const Index& i) {
                return concat(concat({i[0]}, Convolution::spatial(i)),
                              unflatten(i[1], {c.groups, c.outputsPerGroup}));
              }};
}

int choosePanel(const Sym& columns) { return bestPanel(columns).width; }

double costOfColumns(const Sym& columns) { return bestPanel(columns).costOf(columns); }

Tensor inPanels(Builder& builder, const Sym& columns, const Shape& between,
                const std::function<Expr(const Sym&, const Index&)>& element) {
  const int panel = choosePanel(columns);
  const Shape shape = concat(concat({ceilDiv(columns, panel)}, between), {panel});
  return builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const Sym column = i[0] * panel + i.back();
    return guarded(less(column, columns), element(column, sliceOf(i, 1, i.size() - 1)), 0);
  });
}

prim::Product::Operand packRight(Builder& builder, const Contraction& c) {
  const Index result = indexOver(c.result);
  const Index origin(c.depth.size());
  const int interleave = inWord(c.lhs(result, origin));
  // An f64 takes the room of two floats.
  const int floats = c.lhs(result, origin).dtype() == DType::F64 ? 2 : 1;
  const int panel = choosePanel(c.result.back() * floats) / floats;
  const size_t batchRank = c.batch.size();
  Shape shape;
  for (const int axis : c.batch) shape.push_back(c.result[axis]);
  shape = concat(concat(shape, {ceilDiv(c.result.back(), panel)}), c.depth);
  shape.back() = floorDiv(shape.back(), interleave);
  shape.push_back(panel);
  const Tensor packed = builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    Index at(c.result.size());
    for (size_t d = 0; d < batchRank; ++d) at[c.batch[d]] = i[d];
    at.back() = i[batchRank] * panel + i.back();
    const Index k = sliceOf(i, batchRank + 1, i.size() - 1);
    const auto element = [&](const Sym& last) { return c.rhs(at, with(k, k.size() - 1, last)); };
    return guarded(less(at.back(), c.result.back()), interleaved(k.back(), interleave, element), 0);
  });
  return {
      .element = packed(Index(packed.rank())),
      .dtype = c.rhs(result, origin).dtype(),
      .packing = {{.panel = panel, .depthInterleave = interleave, .boundsPairs = c.boundsPairs}}};
}

Tensor emitGemm(Builder& builder, const Contraction& c, const prim::Product::Operand& rhs,
                const std::optional<Expr>& lhsTerms) {
  const Shape extents = concat(c.result, c.depth);
  const Index i = indexOver(extents);
  const auto rank = static_cast<int>(c.result.size());
  const Expr left = c.lhs(sliceOf(i, 0, rank), sliceOf(i, rank, i.size()));
  const DType floats = left.dtype() == DType::F64 ? DType::F64 : DType::F32;
  const DType sums = isFloat(left.dtype()) || rhs.terms ? floats : DType::I32;
  const prim::Product product{.extents = extents,
                              .rank = rank,
                              .columns = rank - 1,
                              .batch = c.batch,
                              .lhs = {.element = left, .dtype = left.dtype(), .terms = lhsTerms},
                              .rhs = rhs,
                              .accumulator = sums,
                              .method = prim::Product::Method::Packed};
  return builder.emit(product, sums, c.result);
}

Tensor emitUnpackedGemm(Builder& builder, const Contraction& c) {
  const Index i = indexOver(concat(c.result, c.depth));
  const Expr element = c.rhs(without(i, c.result.size()), {i.back()});
  return emitGemm(builder, c, {.element = element, .dtype = element.dtype()});
}

}  // namespace aotc::lowering
