// A model that is already quantized multiplies floats, which it has just made from codes. Whichever
// operators it does that with, their element comes to `(code - zero) * scale`.
#include <algorithm>
#include <bit>
#include <cmath>

#include "lowering/layers.h"
#include "lowering/passes/passes.h"
#include "lowering/quantize/codes.h"
#include "lowering/quantize/formats.h"
#include "lowering/quantize/plan.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

/// An element of a tensor, in terms of a code. The scale and the zero are f32s.
struct Affine {
  Expr code;
  std::optional<Expr> zero;
  std::optional<Expr> scale;
};

class Matcher {
 public:
  explicit Matcher(const Dataflow& flow) : flow_(flow) {}

  std::optional<Affine> match(const Expr& x, int depth = 0) const {
    constexpr int kDeepest = 24;
    if (x.dtype() == U8 || x.dtype() == I8) return Affine{x};
    if (depth > kDeepest) return std::nullopt;
    if (x->op == Op::Load) {
      const std::optional<Expr> body = bodyAt(x);
      return body ? match(*body, depth + 1) : std::nullopt;
    }
    if (x->op != Op::Cast && x->op != Op::Sub && x->op != Op::Mul) return std::nullopt;
    std::optional<Affine> found = match(x->operands[0], depth + 1);
    if (x->op == Op::Cast) {
      // A cast to an integer keeps only an integer, and only if it is wide enough for any.
      const bool keeps = isFloat(x.dtype()) || (isSigned(x.dtype()) && byteSize(x.dtype()) >= 4 &&
                                                !isFloat(x->operands[0].dtype()));
      return keeps ? found : std::nullopt;
    }
    if (!found || (x->op == Op::Mul && !isFloat(x.dtype()))) return std::nullopt;
    const Expr other = cast(x->operands[1], F32);
    if (x->op == Op::Mul) {
      found->scale = found->scale ? *found->scale * other : other;
    } else if (found->scale || found->zero) {
      return std::nullopt;
    } else {
      found->zero = other;
    }
    return found;
  }

  /// Whether it is an integer, whatever the tensors hold.
  bool isWhole(const Expr& x) const {
    if (!isFloat(x.dtype()) || x->op == Op::Round || x->op == Op::Floor) return true;
    if (x->op == Op::Constant) return x->real == std::trunc(x->real);
    if (x->op == Op::Load) {
      const std::optional<Expr> body = bodyAt(x);
      return body && isWhole(*body);
    }
    const bool passesOn = x->op == Op::Cast || x->op == Op::Min || x->op == Op::Max ||
                          x->op == Op::Add || x->op == Op::Sub || x->op == Op::Select;
    return passesOn && std::ranges::all_of(x->operands, [&](const Expr& y) { return isWhole(y); });
  }

  /// With each load of a view replaced by what that loads, which shows what it depends on.
  Expr withoutViews(const Expr& root) const {
    return rewrite(root, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                     if (x->op != Op::Load) return std::nullopt;
                     return at(flow_.throughViews(x->source), shapeOf(x), x->indices);
                   }});
  }

 private:
  const Shape& shapeOf(const Expr& load) const { return flow_.graph()[load->source].shape; }

  std::optional<Expr> bodyAt(const Expr& load) const {
    const Node* producer = flow_.producerOf(load->source);
    if (producer == nullptr || !producer->is<prim::Compute>()) return std::nullopt;
    return at(bodyOf(*producer), shapeOf(load), load->indices);
  }

  const Dataflow& flow_;
};

/// How many neighbours along a dimension agree in all of `terms`, or 0 if all do.
Sym blockAlong(const std::vector<Expr>& terms, const Shape& shape, size_t dimension) {
  const Sym variable = indexOver(shape)[dimension];
  const auto anyUses = [&](const Sym& v, const ir::Rewrite& changes) {
    return std::ranges::any_of(terms, [&](const Expr& x) { return rewrite(x, changes).uses(v); });
  };
  if (variable == 0 || !anyUses(variable, {})) return 0;
  const int64_t extent = shape[dimension].constant().value_or(0);
  for (int64_t size = extent / 2; size >= BitPlanes::kCodes; --size) {
    if (extent % size != 0 || size % BitPlanes::kCodes != 0) continue;
    const Sym inner = Sym::variable(static_cast<int>(shape.size()), size);
    const Sym outer = Sym::variable(static_cast<int>(dimension), extent / size);
    if (!anyUses(inner, {.variables = {{variable, outer * size + inner}}})) return size;
  }
  return 1;
}

/// The limits that a code is clamped to, or those of its dtype.
std::pair<int64_t, int64_t> rangeOf(const Expr& code) {
  const auto limits = [](const Expr& x, Op op) {
    return x->op == op && x->operands[1]->op == Op::Constant;
  };
  if (limits(code, Op::Min) && limits(code->operands[0], Op::Max))
    return {code->operands[0]->operands[1]->integer, code->operands[1]->integer};
  return {identityOf(Op::Max, code.dtype())->integer, identityOf(Op::Min, code.dtype())->integer};
}

class Finder {
 public:
  Finder(Graph& graph, const Backend& backend)
      : graph_(graph),
        flow_(graph),
        matcher_(flow_),
        builder_(graph),
        multipliesBytes_(backend.limits().multipliesBytes) {}

  void run() {
    for (Node node : graph_.body.nodes) {
      builder_.setLocation(node.location);
      if (node.is<prim::Product>() && !flow_.isConstant(node.results[0]))
        describe(node.as<prim::Product>());
      builder_.append(std::move(node));
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  struct Found {
    Affine affine;
    Shape shape;
    Shape block;

    bool isUniformAlong(size_t begin, size_t end) const {
      return sliceOf(block, begin, end) == Shape(end - begin);
    }
  };

  std::optional<Found> find(const prim::Product::Operand& operand) const {
    const Shape shape = graph_[operand.element->source].shape;
    std::optional<Affine> affine =
        matcher_.match(loadOf(graph_, operand.element->source, indexOver(shape)));
    if (!affine) return std::nullopt;
    std::vector<Expr> terms;
    for (std::optional<Expr>* term : {&affine->zero, &affine->scale}) {
      if (*term) terms.push_back(term->emplace(matcher_.withoutViews(**term)));
    }
    Shape block;
    for (size_t d = 0; d < shape.size(); ++d) block.push_back(blockAlong(terms, shape, d));
    return Found{*affine, shape, block};
  }

  bool hasWholeZero(const Found& found) const {
    return !found.affine.zero || matcher_.isWhole(*found.affine.zero);
  }

  void describe(prim::Product& product) {
    const bool isExact = product.accumulator == I32;
    if (!(isExact || product.accumulator == F32) || !product.batch.empty() ||
        ir::product(product.extents) == 0) {
      return;
    }
    std::optional<Found> right = find(product.rhs);
    if (!right || !(isExact || flow_.isConstant(product.rhs.element))) return;
    const auto [least, greatest] = rangeOf(right->affine.code);
    int bits = BitPlanes::widthFor(std::bit_width(static_cast<uint64_t>(greatest - least)));
    const size_t columns = product.window ? 0 : 1;
    if (right->block[columns] != 0) right->block[columns] = 1;
    const Sym depth = product.window ? 0 : right->shape[0];
    const bool isUniform = with(right->block, columns, 0) == Shape(right->block.size());
    const bool hasBlocks = !product.window && !isExact && mod(depth, BitPlanes::kCodes) == 0 &&
                           right->block[0] != 1 &&
                           (!isUniform || bits < 8 || !hasWholeZero(*right));
    if (hasBlocks && isUniform) right->block[0] = depth;
    if (!hasBlocks && !(isUniform && hasWholeZero(*right))) return;
    if (!hasBlocks) bits = 8;

    std::optional<Found> left = multipliesBytes_ ? find(product.lhs) : std::nullopt;
    const Shape summed = sliceOf(product.extents, product.rank, product.extents.size());
    const bool isByRow = left && left->isUniformAlong(channelAxisOf(product), left->block.size());
    if (isByRow && hasWholeZero(*left) && (!hasBlocks || bits < 8) &&
        (isExact || ir::product(summed).bounds().max <= kDeepestIntegerSum)) {
      product.lhs.quantization = hasBlocks ? stated(*left, I8, -128, 8) : stated(*left, U8, 0, 8);
    } else if (isExact) {
      return;
    }
    product.rhs.quantization =
        hasBlocks ? stated(*right, U8, 0, bits, least) : stated(*right, I8, -128, 8);
  }

  /// Moves the codes into `dtype`, whose least value is `to`. That takes the place of `from`, by
  /// default the least of their own dtype.
  Quantization stated(const Found& found, DType dtype, int64_t to, int bits,
                      std::optional<int64_t> from = {}) {
    const Expr& code = found.affine.code;
    const int64_t shift = to - from.value_or(identityOf(Op::Max, code.dtype())->integer);
    const Shape blocks = blocksOf(found.shape, found.block);
    const auto perBlock = [&](const Expr& term) {
      const auto element = [&](Index i) {
        for (size_t d = 0; d < i.size(); ++d) i[d] = i[d] * found.block[d];
        return at(term, found.shape, i);
      };
      return builder_.compute(blocks, element).value;
    };
    const Expr moved = bitcast(code + integerConstant(code.dtype(), shift), dtype);
    Quantization quantization{
        .codes = builder_.emit(prim::Compute{moved}, dtype, found.shape).value,
        .block = found.block,
        .bits = bits};
    if (found.affine.scale) quantization.scales = perBlock(*found.affine.scale);
    if (const std::optional<Expr>& zero = found.affine.zero; zero || shift != 0) {
      const Expr by = constant(F32, static_cast<double>(shift));
      quantization.zeros = perBlock(!zero ? by : shift == 0 ? *zero : *zero + by);
    }
    return quantization;
  }

  Graph& graph_;
  Dataflow flow_;
  Matcher matcher_;
  Builder builder_;
  bool multipliesBytes_;
};

}  // namespace

void findQuantized(Graph& graph, const Backend& backend) {
  const auto isBytes = [](const ir::Tensor& x) { return x.dtype == U8 || x.dtype == I8; };
  if (std::ranges::any_of(graph.tensors, isBytes)) Finder(graph, backend).run();
}

}  // namespace aotc::lowering
