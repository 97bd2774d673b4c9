// With x = (p - a)·s and w = (q - b)·t, a sum of x·w is s·t times
//
//   Σ p·q  -  Σ a·q  -  b·Σ (p - a).
//
// A kernel gives the first sum. The second follows from the weights, but for an `a` that changes
// from row to row, and the third is one number for each row.
#include "lowering/cpu/quantized.h"

#include <numeric>

#include "lowering/cpu/contraction.h"
#include "lowering/cpu/row_blocks.h"
#include "lowering/layers.h"
#include "lowering/quantize/affine.h"
#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

/// A product whose weights have a scale for each column.
class ByColumn {
 public:
  ByColumn(const prim::Product& product, const Tensor& input, const Dataflow& flow)
      : product_(product),
        builder_(*input.builder),
        input_(input),
        weights_(builder_, product.rhs.quantization.value()),
        columnAxis_(product.window ? 0 : 1),
        channelAxis_(channelAxisOf(product)),
        flow_(flow) {
    const auto& left = product.lhs.quantization;
    if (left && left->codes != Value{}) codes_.emplace(builder_, *left);
  }

  template <typename Parts>
  ElementFn multiply(const Parts& parts) const {
    const auto encoded = [this](const Index& i) { return weights_.encoded(i); };
    Contraction c = contract(parts, {codes_ ? codes_->tensor() : input_, encoded, padding()});
    c.boundsPairs = codes_ && weights_.stated().boundsPairs;
    prim::Product::Operand rhs = packRight(builder_, c);
    if (weights_.areNarrowFloats()) {
      rhs.dtype = F16;
      rhs.packing.value().codeBits = weights_.stated().bits;
    }
    return finished(emitGemm(builder_, c, rhs), c);
  }

  /// The left operand is quantized here.
  ElementFn multiplyInBlocks(const Matmul& m) const {
    const RowBlocks rows = RowBlocks::spanning(m.lhs, flow_);
    const auto weight = [&](const Sym& k, const Sym& column) {
      return guarded(less(k, m.depth), weights_.tensor()({k, column}), 0);
    };
    Contraction c{.result = with(m.lhs.shape, channelAxis_, m.columns),
                  .depth = {product(rows.depth())},
                  .lhs = [&](const Index& i, const Index& /*k*/) { return rows.code(i, {0, 0}); },
                  .rhs = [&](const Index& i, const Index& k) { return weight(k[0], i.back()); },
                  .boundsPairs = weights_.stated().boundsPairs};
    prim::Product::Operand rhs = packRight(builder_, c);
    const Shape depth = rows.depth();
    const Tensor totals = builder_.compute({depth[0], m.columns}, [&](const Index& i) {
      return reduce(Op::Add, {depth[1]}, [&](const Index& k) {
        return cast(weight(i[0] * depth[1] + k[0], i[1]), I32);
      });
    });
    rhs.terms = inPanels(builder_, m.columns, {depth[0]}, [&](const Sym& column, const Index& i) {
      return cast(totals({i[0], column}), F32);
    })({0, 0, 0});
    c.depth = depth;
    c.lhs = [&](const Index& i, const Index& k) { return rows.code(i, k); };
    const Tensor sums = emitGemm(builder_, c, rhs, rows.terms());
    c.depth = {m.depth};
    c.lhs = [&](const Index& i, const Index& k) { return input_(with(i, channelAxis_, k[0])); };
    return finished(sums, c);
  }

  /// Floats hold these sums exactly, and are quicker to multiply than i32s.
  ElementFn convolveDepthwise(const Convolution& given) const {
    constexpr int64_t kMostExactTaps = (1 << 24) / (255 * 255);
    const DType dtype =
        !codes_ || ir::product(given.kernel).bounds().max <= kMostExactTaps ? F32 : I32;
    const auto centred = [&](const Codes& codes) {
      return builder_.compute(codes.tensor().shape, [&](const Index& i) {
        return cast(cast(codes.tensor()(i), F32) - codes.zero(i), dtype);
      });
    };
    const auto c = std::make_shared<Convolution>(given);
    if (codes_) c->input = centred(*codes_);
    c->weight = centred(weights_);
    return [c, sum = c->direct(), scale = scales()](const Index& i) {
      return cast(sum(i), F32) * scale(i);
    };
  }

 private:
  ElementFn padding() const {
    if (!codes_ || !codes_->hasZeros())
      return [dtype = codes_ ? U8 : F32](const Index& /*i*/) { return constant(dtype, 0); };
    const Tensor zeros = builder_.tensor(codes_->stated().zeros);
    const Tensor bytes = builder_.compute(
        zeros.shape, [&](const Index& i) { return cast(cast(zeros(i), I32), U8); });
    return [bytes](const Index& i) { return bytes.broadcast(i); };
  }

  Sym columns() const { return product_.extents[product_.columns]; }

  /// The index of a weight in the column of these sums, and of an input in their row.
  Index weightAt(const Sym& column) const {
    return with(Index(weights_.tensor().rank()), columnAxis_, column);
  }
  Index inputAt(const Index& sums) const { return with(sums, channelAxis_, 0); }

  Tensor perColumn(const std::function<Expr(const Sym&)>& element) const {
    return builder_.compute({columns()}, [&](const Index& i) { return element(i[0]); });
  }

  /// Whether the input's scale and zero are the same in every row, and known with the weights.
  bool isFixed(Value term) const {
    const Shape block = with(codes_.value().stated().block, channelAxis_, 0);
    return term == Value{} || (block == Shape(block.size()) && flow_.isConstant(term));
  }

  ElementFn scales() const {
    const bool isApart = codes_ && !isFixed(codes_->stated().scales);
    const Tensor own = perColumn([&](const Sym& column) {
      const Expr scale = weights_.scale(weightAt(column));
      return codes_ && !isApart ? scale * codes_->scale(Index(input_.rank())) : scale;
    });
    return [own, isApart, self = *this](const Index& i) {
      const Expr scale = own({i[self.product_.columns]});
      return isApart ? scale * self.codes_.value().scale(self.inputAt(i)) : scale;
    };
  }

  /// Σ a·q.
  ElementFn ofInputZeros() const {
    const Codes& codes = codes_.value();
    const Tensor& q = weights_.tensor();
    const bool isApart = !isFixed(codes.stated().zeros);
    const Tensor totals = perColumn([&](const Sym& column) {
      return reduce(Op::Add, with(q.shape, columnAxis_, 1), [&](const Index& k) {
        const Index own = with(k, columnAxis_, column);
        const Index channel =
            with(Index(input_.rank()), channelAxis_, channelOf(product_, q.shape, own));
        return isApart ? cast(q(own), I32) : cast(q(own), I32) * cast(codes.zero(channel), I32);
      });
    });
    return [totals, isApart, self = *this](const Index& i) {
      const Expr total = totals({i[self.product_.columns]});
      return isApart ? total * cast(self.codes_.value().zero(self.inputAt(i)), I32) : total;
    };
  }

  /// b·Σ (p - a). Quantizers store a zero for each column even where all are 0, and then no row is
  /// added up.
  ElementFn ofWeightZeros(const Contraction& c, DType dtype) const {
    const Tensor zeros =
        perColumn([&](const Sym& column) { return cast(weights_.zero(weightAt(column)), dtype); });
    const Tensor isAny = builder_.compute({}, [&](const Index& /*i*/) {
      return reduce(Op::Or, zeros.shape, [&](const Index& k) { return ne(zeros(k), 0); });
    });
    const size_t last = c.result.size() - 1;
    const Tensor totals = builder_.compute(with(c.result, last, 1), [&](const Index& i) {
      Index row = product_.window ? with(Index(input_.rank()), 0, i[0]) : i;
      const Expr zero = codes_ ? cast(codes_->zero(row), dtype) : constant(dtype, 0);
      const auto term = [&](const Index& k) { return cast(c.lhs(i, k), dtype) - zero; };
      return apply(Op::If, {isAny({}), reduce(Op::Add, c.depth, term), constant(dtype, 0)});
    });
    return [zeros, totals, last, place = c.place, axis = product_.columns](const Index& i) {
      return zeros({i[axis]}) * totals(with(place(i), last, 0));
    };
  }

  ElementFn finished(const Tensor& sums, const Contraction& c) const {
    std::vector<ElementFn> excesses;
    if (codes_ && codes_->hasZeros()) excesses.push_back(ofInputZeros());
    if (weights_.hasZeros()) excesses.push_back(ofWeightZeros(c, sums.dtype));
    return [sums, excesses, place = c.place, scale = scales(),
            dtype = product_.accumulator](const Index& i) {
      Expr sum = sums(place(i));
      for (const ElementFn& excess : excesses) sum = sum - excess(i);
      return dtype == I32 ? sum : cast(sum, F32) * scale(i);
    };
  }

  const prim::Product& product_;
  Builder& builder_;
  Tensor input_;
  /// Of the input, if it has any.
  std::optional<Codes> codes_;
  Codes weights_;
  int columnAxis_;
  int channelAxis_;
  const Dataflow& flow_;
};

/// As [blocks, block]. Together they fill whole planes, and so may reach past the depth.
Shape blocksAlong(const Sym& depth, const Sym& block) {
  if (block == depth) return {1, ceilDiv(depth, BitPlanes::kCodes) * BitPlanes::kCodes};
  const int64_t together = BitPlanes::kCodes / std::gcd(block.hint(), BitPlanes::kCodes);
  return {ceilDiv(depth, block * together) * together, block};
}

/// Whether every zero is the middle of the codes' range, so that none need be stored.
bool isCentred(const Codes& weights, const Dataflow& flow) {
  const double middle = 1 << (weights.stated().bits - 1);
  return ValueRange{middle, middle}.contains(rangeOf(flow, weights.zero({0, 0})));
}

/// Its dtype says what the codes are: floats, integers about their middle, or else u8s, which alone
/// have zeros among their terms.
prim::Product::Operand packBlocks(const Matmul& m, const Codes& weights, const Shape& depth,
                                  const Dataflow& flow) {
  Builder& builder = *m.lhs.builder;
  const DType dtype = weights.areNarrowFloats() ? F16 : isCentred(weights, flow) ? I8 : U8;
  const auto place = [&](const Sym& k, const Sym& column) -> Index {
    return {min(k, m.depth - 1), column};
  };
  const auto firstOf = [&](const Shape& between, const auto& element) {
    const Tensor panels = inPanels(builder, m.columns, between, element);
    return panels(Index(panels.rank()));
  };

  prim::Product::Operand rhs{.dtype = dtype};
  const BitPlanes planes{weights.stated().bits};
  const int panel = choosePanel(m.columns);
  if (planes.bits == 8) {
    rhs.packing = {.panel = panel, .codeBits = dtype == F16 ? planes.bits : 0};
    rhs.element = firstOf({product(depth)}, [&](const Sym& column, const Index& i) {
      const Expr code = weights.encoded(place(i[0], column));
      return dtype == I8 ? bitcast(code ^ 0x80, I8) : code;
    });
  } else {
    rhs.packing = {.panel = panel, .depthInterleave = BitPlanes::kCodes, .codeBits = planes.bits};
    const Shape words = {floorDiv(product(depth), BitPlanes::kCodes), planes.bits};
    rhs.element = firstOf(words, [&](const Sym& column, const Index& i) {
      return planes.word(i[1], [&](const Sym& k) {
        return weights.encoded(place(i[0] * BitPlanes::kCodes + k, column));
      });
    });
  }

  const Value scales = weights.stated().scales;
  const DType terms = scales == Value{} ? F32 : builder.graph()[scales].dtype;
  const bool hasZeros = dtype == U8 && terms != U16;
  rhs.terms = firstOf({depth[0], hasZeros ? 2 : 1}, [&](const Sym& column, const Index& i) {
    const Index first = place(i[0] * depth[1], column);
    if (const std::optional<Expr> both = weights.compactTerms(first)) return *both;
    return guarded(equal(i[1], 0), cast(weights.scale(first), terms),
                   cast(weights.zero(first), terms));
  });
  return rhs;
}

/// The weights have a scale and a zero for each block along the depth.
ElementFn multiplyBlocks(const Matmul& m, const Dataflow& flow) {
  Builder& builder = *m.lhs.builder;
  const Codes weights(builder, m.product.rhs.quantization.value());
  const Shape depth = blocksAlong(m.depth, weights.stated().block[0]);
  const prim::Product::Operand rhs = packBlocks(m, weights, depth, flow);
  const size_t last = m.lhs.shape.size() - 1;
  Contraction c{.result = with(m.lhs.shape, last, m.columns), .depth = depth};

  const std::optional<Quantization>& left = m.product.lhs.quantization;
  if (!left) {
    const Tensor rows = inBlocks(m.lhs, depth, m.lhs);
    c.lhs = [&](const Index& i, const Index& k) { return rows(concat(without(i, last), k)); };
    return emitGemm(builder, c, rhs);
  }
  const RowBlocks rows = left->codes == Value{}
                             ? RowBlocks::centred(m.lhs, depth, flow)
                             : RowBlocks::given(builder.tensor(left->codes), depth);
  c.lhs = [&](const Index& i, const Index& k) { return rows.code(i, k); };
  const Tensor sums = emitGemm(builder, c, rhs, rows.terms());
  if (left->codes == Value{}) return sums;
  const Tensor totals = builder.compute({m.columns}, [&](const Index& i) {
    return reduce(Op::Add, {m.depth}, [&](const Index& k) { return weights.value({k[0], i[0]}); });
  });
  return [sums, totals, last, codes = Codes(builder, *left)](const Index& i) {
    const Index row = with(i, last, 0);
    return (codes.hasZeros() ? sums(i) - codes.zero(row) * totals({i.back()}) : sums(i)) *
           codes.scale(row);
  };
}

}  // namespace

ElementFn multiplyCodes(const Matmul& m, const Dataflow& flow) {
  if (m.product.rhs.quantization.value().block[0] != 0) return multiplyBlocks(m, flow);
  const ByColumn product(m.product, m.lhs, flow);
  const std::optional<Quantization>& left = m.product.lhs.quantization;
  return left && left->codes == Value{} ? product.multiplyInBlocks(m) : product.multiply(m);
}

ElementFn convolveCodes(const Convolution& c, const Dataflow& flow) {
  const ByColumn product(c.product, c.input, flow);
  return c.isDepthwise() ? product.convolveDepthwise(c) : product.multiply(c);
}

}  // namespace aotc::lowering
