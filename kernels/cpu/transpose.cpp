#include "kernels/cpu/transpose.h"

#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/codegen/strided.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

/// With fewer, the vectors that are read would be mostly empty.
constexpr int64_t kFewestRows = 8;
constexpr int kMostWrittenOut = 16;
constexpr int kLargestShortBody = 8;

/// One variable of a loop, cut into blocks of a vector's length.
class Side {
 public:
  Side(const Sym& variable, const Target& target)
      : variable_(variable),
        lanes_(lanesFor(extentOf(variable), target.floatLanes())),
        block_(Sym::variable(variable.atom()->id, ceilDiv(extentOf(variable), lanes_))) {}

  int lanes() const { return lanes_; }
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

 private:
  Val begin(Emitter& emitter) const { return emitter.index(block_) * lanes_; }
  Val end(Emitter& emitter) const {
    return minimum(begin(emitter) + lanes_, emitter.index(extentOf(variable_)));
  }

  Sym variable_;
  int lanes_;
  Sym block_;
};

void emitSquare(Emitter& emitter, const lowering::LoopKernel& loop, const Side& rows,
                const Side& columns) {
  Code& code = emitter.code();
  const int height = rows.lanes();
  const int width = columns.lanes();
  const Val square = code.array(DType::F32, height * width);
  const auto read = [&](const Val& column) {
    rows.atOnce(emitter, [&] {
      code.store(square + column * height, code.splat(emitter.value(loop.value), height));
    });
  };
  columns.forEach(emitter, read, lowering::sizeOf(loop.value) <= kLargestShortBody);
  std::vector<Val> vectors(width);
  for (int i = 0; i < width; ++i) vectors[i] = code.load(square + i * height, height);
  transpose(code, vectors);
  for (int i = 0; i < width; ++i) code.store(square + i * height, vectors[i]);
  rows.forEach(emitter, [&](const Val& row) {
    columns.atOnce(emitter,
                   [&] { emitter.store(loop.target, code.load(square + row * width, width)); });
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
  const auto has = [&](Op op) { return contains(loop.value, op); };
  if (variables.empty() || !loop.distinct || !loop.others.empty() || loop.target->op != Op::Load ||
      loop.value.dtype() != DType::F32 || has(Op::Reduce) || has(Op::Let) || has(Op::Accumulator) ||
      !isDense(loop.target, variables.back()) || countGathers(loop.value, variables.back()) == 0) {
    return std::nullopt;
  }
  const auto row = std::ranges::find_if(variables, [&](const Sym& variable) {
    const auto isAlong = [&](const Expr& load) { return isDense(load, variable); };
    return variable != variables.back() && extentOf(variable).hint() >= kFewestRows &&
           countFarLoads(loop.value, variable) == 0 &&
           std::ranges::any_of(findAll(loop.value, Op::Load), isAlong);
  });
  if (row == variables.end()) return std::nullopt;

  const Side rows(*row, target);
  const Side columns(variables.back(), target);
  *row = rows.block();
  variables.back() = columns.block();
  std::erase(variables, Sym(0));
  return workOver(variables, rows.lanes() * 2 + columns.lanes() * lowering::sizeOf(loop.value),
                  [=, &loop](Emitter& emitter) { emitSquare(emitter, loop, rows, columns); });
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
    const auto positions = [](int size, const std::function<int(int)>& at) {
      std::vector<int> all(size);
      for (int i = 0; i < size; ++i) all[i] = at(i);
      return all;
    };
    emitter.forLanes(column, lanes, [&] {
      std::vector<Val> parts;
      for (int j = 0; j < kMostParts; ++j) {
        const Expr own = rewrite(loop.value, {.variables = {{part, std::min(j, count - 1)}}});
        parts.push_back(code.splat(emitter.value(own), lanes));
      }
      const std::vector<int> joined = positions(2 * lanes, std::identity());
      const Val all = code.shuffle(
          code.shuffle(parts[0], parts[1], joined), code.shuffle(parts[2], parts[3], joined),
          positions(count * lanes, [&](int i) { return i % count * lanes + i / count; }));
      Mask mask = emitter.lanes().mask;
      if (mask)
        mask = code.shuffle(*mask, *mask, positions(all.lanes, [&](int i) { return i / count; }));
      const Sym start = loop.target->indices[0] - part - column * count;
      code.store(emitter.operand(loop.target->source, loop.target.dtype()) + emitter.index(start) +
                     emitter.lanes().first * count,
                 all, mask);
    });
  });
}

}  // namespace aotc::kernels
