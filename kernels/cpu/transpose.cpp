#include "kernels/cpu/transpose.h"

#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/codegen/shuffles.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

/// With fewer, the vectors that are read would be mostly empty.
constexpr int64_t kFewestRows = 8;
constexpr int kMostWrittenOut = 16;
constexpr int kLargestShortBody = 8;
constexpr int64_t kPrefetchBytes = 256;
/// With more, what is prefetched would be gone before the next block of rows wants it.
constexpr int64_t kMostPrefetchedColumns = 256;

/// The gathers, but for those whose elements lie in reverse or one apart, which shuffles pick out.
int64_t countFarLoads(const Expr& x, const Sym& variable) {
  const auto isNear = [&](const Expr& load) {
    if (!load.uses(variable)) return false;
    const std::optional<Sym> stride = strideOf(load->indices[0], variable);
    return stride == -1 || stride == 2 || stride == -2;
  };
  return countGathers(x, variable) - std::ranges::count_if(findAll(x, Op::Load), isNear);
}

/// One variable of a loop, cut into blocks of a vector's length.
class Side {
 public:
  Side(const Sym& variable, int lanes)
      : variable_(variable),
        lanes_(lanesFor(extentOf(variable), lanes)),
        block_(Sym::variable(variable.atom()->id, ceilDiv(extentOf(variable), lanes_))) {}

  int lanes() const { return lanes_; }
  Sym extent() const { return extentOf(variable_); }
  /// The variable that numbers the blocks.
  const Sym& block() const { return block_; }

  /// Goes through the current block, and gives `body` each position in it.
  /// If `isShort`, a loop would cost more than the body, which is written out for a full block.
  void forEach(Emitter& emitter, const std::function<void(const Val&)>& body,
               bool isShort = true) const {
    Code& code = emitter.code();
    const Val first = begin(emitter);
    const Val count = end(emitter) - first;
    const auto step = [&](const Val& position) {
      emitter.scoped([&] {
        emitter.bind(variable_, first + position);
        body(position);
      });
    };
    const auto inLoop = [&] { code.loop(0, count, 1, step); };
    const auto writtenOut = [&] {
      for (int position = 0; position < lanes_; ++position) step(code.integer(position));
    };
    if (!isShort || lanes_ > kMostWrittenOut) return inLoop();
    if (mod(extentOf(variable_), lanes_) == 0) return writtenOut();
    code.when(eq(count, lanes_), writtenOut, inLoop);
  }

  /// Takes the current block as one vector.
  void atOnce(Emitter& emitter, const Emitter::Body& body) const {
    if (mod(extentOf(variable_), lanes_) == 0)
      return emitter.withLanes({variable_, begin(emitter), lanes_}, body);
    emitter.forLanes(variable_, begin(emitter), end(emitter), lanes_,
                     mod(extentOf(variable_), lanes_).constant(), body);
  }

  /// Asks for what a later block will need of those `loads` that lie along this side.
  void prefetch(Emitter& emitter, const std::vector<Expr>& loads) const {
    emitter.scoped([&] {
      emitter.bind(variable_, begin(emitter));
      for (const Expr& load : loads) {
        if (!isDense(load, variable_)) continue;
        emitter.withAddress(load, [&](const Val& first) {
          emitter.code().prefetch(first.as(DType::U8) + kPrefetchBytes);
        });
      }
    });
  }

 private:
  Val begin(Emitter& emitter) const { return emitter.index(block_) * lanes_; }
  Val end(Emitter& emitter) const {
    return minimum(begin(emitter) + lanes_, emitter.index(extentOf(variable_)));
  }

  Sym variable_;
  int lanes_;
  Sym block_;
};

/// The side of the squares that are transposed in registers. Bytes, and pairs of them without
/// AVX-512, have quick shuffles only within 16 bytes.
int squareSide(DType dtype, const Target& target) {
  const int size = byteSize(dtype);
  if (size == 2 && target.has(loader::feature::kAvx512)) return 16;
  return (size < 4 ? 16 : target.vectorBytes) / size;
}

/// A block is one square wide, and one or more high.
void emitBlock(Emitter& emitter, const lowering::LoopKernel& loop, const Side& rows,
               const Side& columns) {
  Code& code = emitter.code();
  const DType dtype = loop.value.dtype();
  const int height = rows.lanes();
  const int width = columns.lanes();
  const int side = std::min(height, squareSide(dtype, code.target()));
  const Val read = code.array(dtype, height * width);
  const Val turned = code.array(dtype, height * width);
  // Each column is a stream of its own, and the processor follows only a few.
  const bool prefetches = columns.extent().hint() <= kMostPrefetchedColumns &&
                          !contains(loop.value, Op::Let) && !contains(loop.value, Op::Reduce);
  const auto readColumn = [&](const Val& column) {
    if (prefetches) rows.prefetch(emitter, findAll(loop.value, Op::Load));
    rows.atOnce(emitter, [&] {
      code.store(read + column * height, code.splat(emitter.value(loop.value), height));
    });
  };
  columns.forEach(emitter, readColumn, lowering::sizeOf(loop.value) <= kLargestShortBody);
  // As they lie in memory, where a bool is a byte.
  const DType stored = dtype == DType::Bool ? DType::U8 : dtype;
  code.loop(0, height, side, [&](const Val& top) {
    std::vector<Val> vectors(width);
    for (int i = 0; i < width; ++i)
      vectors[i] = code.load(read.as(stored) + top + i * height, side);
    transpose(code, vectors);
    for (int i = 0; i < width; ++i)
      code.store(turned.as(stored) + top * width + i * side, vectors[i]);
  });
  rows.forEach(emitter, [&](const Val& row) {
    columns.atOnce(emitter,
                   [&] { emitter.store(loop.target, code.load(turned + row * width, width)); });
  });
}

}  // namespace

// By repeatedly interleaving the two halves of the rows.
void transpose(Code& code, std::vector<Val>& rows) {
  const int count = static_cast<int>(rows.size());
  const int lanes = rows[0].lanes;
  std::vector<int> low(lanes);
  std::vector<int> high(lanes);
  for (int i = 0; i < lanes; ++i) {
    low[i] = i / 2 + i % 2 * lanes;
    high[i] = low[i] + lanes / 2;
  }
  for (int round = 1; round < count; round *= 2) {
    std::vector<Val> next;
    for (int i = 0; i < count / 2; ++i) {
      next.push_back(code.shuffle(rows[i], rows[i + count / 2], low));
      next.push_back(code.shuffle(rows[i], rows[i + count / 2], high));
    }
    rows = next;
  }
}

std::optional<Work> planTranspose(const Kernel& kernel, const lowering::LoopKernel& loop,
                                  const Target& target) {
  Index variables = indexOver(kernel.extents);
  if (variables.empty() || !loop.distinct || !loop.others.empty() || loop.target->op != Op::Load ||
      contains(loop.value, Op::Accumulator) || !isDense(loop.target, variables.back()) ||
      countGathers(loop.value, variables.back()) == 0) {
    return std::nullopt;
  }
  const std::vector<Expr> reductions = findAll(loop.value, Op::Reduce);
  const auto row = std::ranges::find_if(variables, [&](const Sym& variable) {
    const auto isAlong = [&](const Expr& load) { return isDense(load, variable); };
    // One that the elements share would be repeated in every block.
    const auto isOwn = [&](const Expr& x) {
      return x.uses(variable) && movesWith(loop.value, x, variables.back());
    };
    return variable != variables.back() && extentOf(variable).hint() >= kFewestRows &&
           countFarLoads(loop.value, variable) == 0 &&
           std::ranges::any_of(findAll(loop.value, Op::Load), isAlong) &&
           std::ranges::all_of(reductions, isOwn);
  });
  if (row == variables.end()) return std::nullopt;

  // Narrow elements are read a whole register at a time, and several sums hide each other's
  // latency.
  const int side = squareSide(loop.value.dtype(), target);
  const int filling = std::max(16, target.vectorBytes / byteSize(loop.value.dtype()));
  const int most = reductions.empty() ? filling : std::max(filling, 4 * target.floatLanes());
  const bool isTall = extentOf(*row).hint() >= 2 * most || mod(extentOf(*row), most) == 0;
  const Side rows(*row, isTall ? most : side);
  const Side columns(variables.back(), side);
  *row = rows.block();
  variables.back() = columns.block();
  std::erase(variables, Sym(0));
  Sym steps = 1;
  for (const Expr& reduction : reductions) {
    Sym terms = 1;
    for (const Sym& k : reduction->indices) terms = terms * extentOf(k);
    steps = steps + terms;
  }
  return workOver(variables,
                  rows.lanes() * 2 + steps * columns.lanes() * lowering::sizeOf(loop.value),
                  [=, &loop](Emitter& emitter) { emitBlock(emitter, loop, rows, columns); });
}

std::optional<Work> planInterleave(const Kernel& kernel, const lowering::LoopKernel& loop,
                                   const Target& target) {
  constexpr int kMostParts = 4;
  Index rows = indexOver(kernel.extents);
  if (rows.size() < 3 || !loop.distinct || !loop.others.empty() || loop.target->op != Op::Load ||
      contains(loop.value, Op::Reduce) || contains(loop.value, Op::Accumulator)) {
    return std::nullopt;
  }
  const Sym part = rows.back();
  const Sym column = rows.end()[-2];
  rows.resize(rows.size() - 2);
  const auto count =
      static_cast<int>(std::min<int64_t>(extentOf(part).constant().value_or(0), kMostParts + 1));
  const int lanes = target.floatLanes();
  if (count < 2 || count > kMostParts || extentOf(column).hint() < lanes ||
      !isDense(loop.target, part) || strideOf(loop.target->indices[0], column) != count ||
      countGathers(loop.value, column) != 0) {
    return std::nullopt;
  }
  const Sym cycles = ceilDiv(extentOf(column), lanes) * (count * lowering::sizeOf(loop.value) / 2);
  return workOver(rows, cycles, [=, &loop](Emitter& emitter) {
    Code& code = emitter.code();
    emitter.forLanes(column, lanes, [&] {
      std::vector<Val> parts;
      for (int j = 0; j < kMostParts; ++j) {
        const Expr own = rewrite(loop.value, {.variables = {{part, std::min(j, count - 1)}}});
        parts.push_back(code.splat(emitter.value(own), lanes));
      }
      const Val front = shuffled(parts[0], parts[1], 2 * lanes, std::identity());
      const Val back = shuffled(parts[2], parts[3], 2 * lanes, std::identity());
      const Val all = shuffled(front, back, count * lanes,
                               [&](int i) { return i % count * lanes + i / count; });
      Mask mask = emitter.lanes().mask;
      if (mask) mask = shuffled(*mask, *mask, all.lanes, [&](int i) { return i / count; });
      const Sym start = loop.target->indices[0] - part - column * count;
      code.store(emitter.operand(loop.target->source, loop.target.dtype()) + emitter.index(start) +
                     emitter.lanes().first * count,
                 all, mask);
    });
  });
}

}  // namespace aotc::kernels
