#include "kernels/cuda/products.h"

#include "ir/float8.h"
#include "kernels/codegen/runs.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/tiled_product.h"
#include "loader/format/abi_cuda.h"
#include "lowering/cuda/library.h"
#include "lowering/epilogue.h"
#include "lowering/indexing.h"
#include "lowering/ops/activations.h"
#include "lowering/ops/float8.h"

namespace aotc::kernels::cuda {
namespace {

using lowering::LibraryEpilogue;
using lowering::ProductKernel;

using Common = aotc_abi_product;
using Matmul = aotc_abi_matmul;
using Convolution = aotc_abi_convolution;

constexpr int kSide = TiledProduct::kSide;

Val wide(const Val& x) { return x.code->cast(x, DType::I64); }

/// What a kernel is specialized for.
struct Types {
  DType operands;
  DType result;
  /// Of the operands in shared memory.
  DType tiles;
};

static_assert(static_cast<int>(ir::kFloat8E4M3) == AOTC_ABI_FLOAT8_E4M3);

Types typesOf(const ProductKernel& product) {
  const DType operands = product.lhs.dtype;
  const DType tiles = ir::isFloat8(operands)           ? DType::F16
                      : lowering::widensBytes(product) ? product.accumulator
                                                       : operands;
  return {operands, product.target.dtype(), tiles};
}

/// `formula`, with `x` for its accumulator.
Val evaluated(const Expr& formula, const Val& x) {
  Emitter emitter(*x.code, x.code->null(), {});
  emitter.bind(accumulator(x.dtype), x);
  return emitter.value(formula);
}

/// An element of an operand, as a tile holds it.
Val forTile(const Val& x, Types types) {
  if (types.operands == types.tiles) return x;
  const Expr own = accumulator(x.dtype);
  const bool isFloat8 = ir::isFloat8(types.operands);
  return evaluated(cast(isFloat8 ? lowering::fromFloat8(own, types.operands) : own, types.tiles),
                   x);
}

/// The load, with every variable at 0.
Expr firstOf(const Expr& load) {
  ir::Rewrite origin;
  for (const Sym& variable : load->freeVariables) origin.variables.emplace_back(variable, 0);
  return rewrite(load, origin);
}

Shape stridesOf(const Expr& load, const Index& variables) {
  Shape strides;
  for (const Sym& variable : variables) {
    strides.push_back(variable == 0 ? 1 : strideOf(load->indices[0], variable).value());
  }
  return strides;
}

Module::Signature signatureOf(std::string name, size_t bytes) {
  return {.name = std::move(name),
          .parameters = parametersOf(
              bytes, {offsetof(Common, result), offsetof(Common, lhs), offsetof(Common, rhs),
                      offsetof(Common, bias), offsetof(Common, addend)}),
          .threads = TiledProduct::kThreads};
}

Record startRecord(Emitter& emitter, const ProductKernel& product, size_t bytes) {
  Code& code = emitter.code();
  const Types types = typesOf(product);
  const LibraryEpilogue epilogue = LibraryEpilogue::of(product);
  Record record(std::vector<Val>(bytes / sizeof(int64_t)));
  record(offsetof(Common, dtype)) = code.integer(static_cast<int64_t>(types.operands));
  record(offsetof(Common, result_dtype)) = code.integer(static_cast<int64_t>(types.result));
  record(offsetof(Common, tf32)) = code.integer(product.tf32 ? 1 : 0);
  const auto point = [&](size_t offset, const std::optional<Expr>& load) {
    record(offset) = code.null();
    if (load)
      emitter.withAddress(firstOf(*load), [&](const Val& pointer) { record(offset) = pointer; });
  };
  point(offsetof(Common, result), product.target);
  point(offsetof(Common, lhs), product.lhs.element);
  point(offsetof(Common, rhs), product.rhs.element);
  point(offsetof(Common, bias), epilogue.bias);
  point(offsetof(Common, addend), epilogue.addend);
  return record;
}

void fill(Emitter& emitter, Record& record, size_t offset, const Shape& numbers) {
  for (size_t i = 0; i < numbers.size(); ++i) record(offset, i) = emitter.index(numbers[i]);
}

/// Which tile of which matrix the block has.
struct Place {
  Place(Code& code, const Val& rows, const Val& columns) {
    const Val across = divideUp(columns, kSide);
    const Val down = divideUp(rows, kSide);
    // A block's number fits in 32 bits, and so do these.
    const auto narrow = [&](const Val& x) { return code.cast(x, DType::U32); };
    const Val block = narrow(blockIndex(code));
    column = wide(block % narrow(across)) * kSide;
    row = wide(block / narrow(across) % narrow(down)) * kSide;
    matrix = wide(block / narrow(across) / narrow(down));
  }

  Val matrix;
  Val row;
  Val column;
};

Sym blocksFor(const Sym& matrices, const Sym& rows, const Sym& columns) {
  return matrices * ceilDiv(rows, kSide) * ceilDiv(columns, kSide);
}

/// Adds the bias and the addend, and stores the result. `relu` is a word of the record, if it has
/// one.
void storeSum(Code& code, const Record& record, DType dtype, const Val& offset, const Val& column,
              const Val& product, const std::optional<Val>& relu = {}, bool gelu = false) {
  Var sum(product);
  for (const auto& [field, at] :
       {std::pair{offsetof(Common, bias), column}, {offsetof(Common, addend), offset}}) {
    const Val& pointer = record(field);
    code.when(~code.isNull(pointer), [&, at = at] {
      sum.set(sum.get() + converted(code.load(pointer.as(dtype) + at), product.dtype));
    });
  }
  if (relu) sum.set(select(eq(*relu, 0), sum.get(), maximum(sum.get(), 0)));
  if (gelu) sum.set(evaluated(lowering::gelu(accumulator(product.dtype), true), sum.get()));
  code.store(record(offsetof(Common, result)).as(dtype) + offset, converted(sum.get(), dtype));
}

void emitMatmul(Code& code, const Record& record, Types types, bool lhsAlongDepth,
                bool rhsAlongDepth, bool gelu) {
  const Val& rows = record(offsetof(Matmul, rows));
  const Val& columns = record(offsetof(Matmul, columns));
  const Place place(code, rows, columns);
  // `sideAxis` is 1 for the left operand and 2 for the right.
  const auto operand = [&](size_t field, size_t strides, size_t sideAxis,
                           bool alongDepth) -> TiledProduct::Operand {
    const Val sideStride = alongDepth ? record(strides, sideAxis) : code.integer(1);
    const Val depthStride = alongDepth ? code.integer(1) : record(strides, 3 - sideAxis);
    const Val first = sideAxis == 1 ? place.row : place.column;
    const Val end = sideAxis == 1 ? rows : columns;
    const Val matrix =
        record(field).as(ir::heldAs(types.operands)) + place.matrix * record(strides);
    return {alongDepth, [=](const Val& side, const Val& depth) -> TiledProduct::Element {
              const Val at = first + wide(side);
              const Val pointer = matrix + (at * sideStride + depth * depthStride);
              return {at < end, [=] { return forTile(pointer.code->load(pointer), types); }};
            }};
  };
  const auto finish = [&](const Val& r, const Val& c, const Val& sum) {
    const Val row = place.row + wide(r);
    const Val column = place.column + wide(c);
    code.when((row < rows) & (column < columns), [&] {
      storeSum(code, record, types.result, (place.matrix * rows + row) * columns + column, column,
               sum, {}, gelu);
    });
  };
  emit(code, {types.tiles,
              operand(offsetof(Common, lhs), offsetof(Matmul, lhs_strides), 1, lhsAlongDepth),
              operand(offsetof(Common, rhs), offsetof(Matmul, rhs_strides), 2, rhsAlongDepth),
              record(offsetof(Matmul, depth)), finish});
}

/// An implicit product for each group, whose rows are the windows.
class ConvolutionBlock {
 public:
  ConvolutionBlock(Code& code, const Record& record, Types types)
      : code_(code),
        record_(record),
        types_(types),
        rows_(record(offsetof(Convolution, batch)) * volume(offsetof(Convolution, places))),
        columns_(perGroup(offsetof(Convolution, outputs))),
        channels_(perGroup(offsetof(Convolution, inputs))),
        depth_(volume(offsetof(Convolution, window)) * channels_),
        place_(code, rows_, columns_),
        corners_(code.sharedArray(DType::I64, kSide * 4)) {}

  void emit() {
    code_.when(threadIndex(code_) < kSide, [&] { findCorner(); });
    barrier(code_);
    const Val firstOutput = place_.matrix * columns_ + place_.column;
    const auto weight = [&](const Val& side, const Val& depth) {
      const Val weights = record_(offsetof(Common, rhs)).as(types_.operands);
      return TiledProduct::inMemory(weights + ((firstOutput + wide(side)) * depth_ + depth),
                                    place_.column + wide(side) < columns_);
    };
    const auto finish = [&](const Val& r, const Val& c, const Val& sum) {
      const Val row = place_.row + wide(r);
      const Val output = firstOutput + wide(c);
      code_.when((row < rows_) & (place_.column + wide(c) < columns_), [&] {
        storeSum(code_, record_, types_.result,
                 row * record_(offsetof(Convolution, outputs)) + output, output, sum,
                 record_(offsetof(Convolution, relu)));
      });
    };
    const auto tap = [&](const Val& side, const Val& depth) { return locateTap(side, depth); };
    cuda::emit(code_, {types_.operands, {true, tap}, {true, weight}, depth_, finish});
  }

 private:
  Val volume(size_t field) const {
    return record_(field, 0) * record_(field, 1) * record_(field, 2);
  }
  Val narrow(const Val& x) const { return code_.cast(x, DType::U32); }
  Val perGroup(size_t field) const {
    return wide(narrow(record_(field)) / narrow(record_(offsetof(Convolution, groups))));
  }

  /// Notes, for one row, where its window starts along each dimension, and then its offset.
  void findCorner() {
    const Val own = corners_ + threadIndex(code_) * 4;
    Val rest = place_.row + wide(threadIndex(code_));
    Val offset = code_.integer(0);
    Val stride = record_(offsetof(Convolution, inputs));
    for (size_t d = 3; d-- > 0;) {
      const Val& places = record_(offsetof(Convolution, places), d);
      const Val quotient = rest / places;
      const Val start = (rest - quotient * places) * record_(offsetof(Convolution, stride), d) -
                        record_(offsetof(Convolution, padding), d);
      code_.store(own + static_cast<int64_t>(d), start);
      offset = offset + start * stride;
      stride = stride * record_(offsetof(Convolution, image), d);
      rest = quotient;
    }
    code_.store(own + 3, offset + rest * stride);
  }

  TiledProduct::Element locateTap(const Val& side, const Val& depth) const {
    const Val corner = code_.load((corners_ + side * 4).alignedTo(16), 4);
    Val rest = narrow(depth) / narrow(channels_);
    Val offset = wide(narrow(depth) - rest * narrow(channels_));
    Val stride = record_(offsetof(Convolution, inputs));
    Val exists = place_.row + wide(side) < rows_;
    for (size_t d = 3; d-- > 0;) {
      const Val window = narrow(record_(offsetof(Convolution, window), d));
      const Val quotient = d == 0 ? code_.integer(0, DType::U32) : rest / window;
      const Val step = wide(rest - quotient * window) * record_(offsetof(Convolution, dilation), d);
      const Val at = code_.lane(corner, code_.integer(static_cast<int64_t>(d))) + step;
      const Val& size = record_(offsetof(Convolution, image), d);
      exists = exists & (code_.bitcast(at, DType::U64) < code_.bitcast(size, DType::U64));
      offset = offset + step * stride;
      stride = stride * size;
      rest = quotient;
    }
    const Val input =
        record_(offsetof(Common, lhs)).as(types_.operands) + place_.matrix * channels_;
    return TiledProduct::inMemory(input + (code_.lane(corner, code_.integer(3)) + offset), exists);
  }

  Code& code_;
  const Record& record_;
  Types types_;
  Val rows_;
  Val columns_;
  Val channels_;
  Val depth_;
  Place place_;
  Val corners_;
};

std::optional<size_t> serviceFor(Types types, size_t service) {
  return isFloat(types.operands) ? std::optional(service) : std::nullopt;
}

ProductCall planMatmul(const ProductKernel& matmul) {
  const Index v = indexOver(matmul.extents);
  const Shape lhsStrides = stridesOf(matmul.lhs.element, {v[0], v[1], v[3]});
  const Shape rhsStrides = stridesOf(matmul.rhs.element, {v[0], v[3], v[2]});
  const Types types = typesOf(matmul);
  const bool lhsAlongDepth = lhsStrides[2] == 1;
  const bool rhsAlongDepth = rhsStrides[1] == 1;
  const bool gelu = LibraryEpilogue::of(matmul).gelu;
  const auto record = [=, &matmul](Emitter& emitter) {
    Record words = startRecord(emitter, matmul, sizeof(Matmul));
    fill(emitter, words, offsetof(Matmul, batch), matmul.extents);
    fill(emitter, words, offsetof(Matmul, lhs_strides), lhsStrides);
    fill(emitter, words, offsetof(Matmul, rhs_strides), rhsStrides);
    fill(emitter, words, offsetof(Matmul, activation),
         {gelu ? AOTC_ABI_ACTIVATION_GELU : AOTC_ABI_ACTIVATION_NONE});
    return words;
  };
  const auto body = [=](Code& code, const std::vector<Val>& words) {
    emitMatmul(code, Record(words), types, lhsAlongDepth, rhsAlongDepth, gelu);
  };
  const std::string variety =
      fmt::format("matmul_{}_{}_{}{}{}", name(types.operands), name(types.result),
                  lhsAlongDepth ? 'n' : 't', rhsAlongDepth ? 't' : 'n', gelu ? "_gelu" : "");
  return {lowering::isExtendedMatmul(matmul)
              ? offsetof(aotc_abi_cuda_host, extended_matmul)
              : serviceFor(types, offsetof(aotc_abi_cuda_host, matmul)),
          record,
          {signatureOf(variety, sizeof(Matmul)), body, true},
          blocksFor(matmul.extents[0], matmul.extents[1], matmul.extents[2])};
}

ProductCall planConvolution(const ProductKernel& convolution) {
  const prim::Product::Window& window = convolution.window.value();
  const Types types = typesOf(convolution);
  const Shape& extents = convolution.extents;
  const size_t dims = window.image.size();
  const Shape places = lowering::sliceOf(extents, 1, dims + 1);
  const Sym outputs = extents[dims + 1];
  const auto record = [=, &convolution](Emitter& emitter) {
    Record words = startRecord(emitter, convolution, sizeof(Convolution));
    fill(emitter, words, offsetof(Convolution, relu),
         {LibraryEpilogue::of(convolution).relu ? 1 : 0, extents[0], extents.back() * window.groups,
          outputs, window.groups});
    const auto spatial = [&](size_t field, const Shape& numbers, int64_t neutral = 1) {
      fill(emitter, words, field, lowering::concat(Shape(3 - dims, neutral), numbers));
    };
    spatial(offsetof(Convolution, image), window.image);
    spatial(offsetof(Convolution, window), lowering::sliceOf(extents, dims + 2, 2 * dims + 2));
    spatial(offsetof(Convolution, places), places);
    spatial(offsetof(Convolution, stride), window.stride);
    spatial(offsetof(Convolution, padding), window.padding, 0);
    spatial(offsetof(Convolution, dilation), window.dilation);
    return words;
  };
  const auto body = [=](Code& code, const std::vector<Val>& words) {
    const Record fields(words);
    ConvolutionBlock(code, fields, types).emit();
  };
  return {serviceFor(types, offsetof(aotc_abi_cuda_host, convolve)),
          record,
          {signatureOf(fmt::format("convolution_{}", name(types.operands)), sizeof(Convolution)),
           body, true},
          blocksFor(window.groups, extents[0] * product(places), floorDiv(outputs, window.groups))};
}

/// The tile of a product whose operands are expressions. It has no rows from `endRow` on.
void emitTile(Emitter& emitter, const ProductKernel& tiled, const Val& firstRow, const Val& endRow,
              const Val& firstColumn, const Val& depth) {
  Code& code = emitter.code();
  const Index v = indexOver(tiled.extents);
  const Val columns = emitter.index(tiled.extents[1]);
  const auto operand = [&](const Expr& element, size_t axis, const Val& first,
                           const Val& end) -> TiledProduct::Operand {
    return {true, [=, &emitter](const Val& side, const Val& k) -> TiledProduct::Element {
              const auto load = [=, &emitter] {
                Val result;
                emitter.scoped([&] {
                  emitter.bind(v[axis], first + wide(side));
                  result = emitter.valueAt(element, v[2], k);
                });
                return result;
              };
              return {first + wide(side) < end, load};
            }};
  };
  const auto finish = [&](const Val& r, const Val& c, const Val& sum) {
    code.when((firstRow + wide(r) < endRow) & (firstColumn + wide(c) < columns), [&] {
      emitter.bind(v[0], firstRow + wide(r));
      emitter.bind(v[1], firstColumn + wide(c));
      emitter.bind(accumulator(tiled.accumulator), sum);
      emitter.store(tiled.target, emitter.value(lowering::epilogueOf(tiled)));
    });
  };
  emit(code, {tiled.lhs.dtype, operand(tiled.lhs.element, 0, firstRow, endRow),
              operand(tiled.rhs.element, 1, firstColumn, columns), depth, finish});
}

/// A block takes some columns, through each run that starts in its rows.
Grid planRuns(const Kernel& kernel, const Runs& runs) {
  const Sym across = ceilDiv(kernel.extents[1], kSide);
  const auto body = [=, &kernel](Emitter& emitter) {
    const std::vector<Val> place =
        unflatten(emitter, blockIndex(emitter.code()), {runs.blocks(), across});
    runs.forEach(emitter, wide(place[0]), [&] {
      emitTile(emitter, runs.product(), emitter.index(runs.start()),
               emitter.index(runs.start() + runs.length()), wide(place[1]) * kSide,
               emitter.index(runs.hasGroup() * kernel.extents[2]));
    });
  };
  return {runs.blocks() * across, TiledProduct::kThreads, body};
}

}  // namespace

Grid planGrid(const Kernel& kernel, const ProductKernel& tiled) {
  if (tiled.method != prim::Product::Method::Tiled)
    throw InternalError("a GPU cannot run {}", kernel.name);
  if (const std::optional<Runs> runs = Runs::of(tiled, indexOver(kernel.extents)[0], kSide))
    return planRuns(kernel, *runs);
  const auto body = [&](Emitter& emitter) {
    const auto extent = [&](size_t axis) { return emitter.index(kernel.extents[axis]); };
    const Place place(emitter.code(), extent(0), extent(1));
    emitTile(emitter, tiled, place.row, extent(0), place.column, extent(2));
  };
  return {blocksFor(1, kernel.extents[0], kernel.extents[1]), TiledProduct::kThreads, body};
}

ProductCall planCall(const ProductKernel& product) {
  return product.window ? planConvolution(product) : planMatmul(product);
}

}  // namespace aotc::kernels::cuda
