// Fused pointwise loops. A thread takes one vector along the innermost variable, and neighbouring
// threads take neighbouring vectors. Any reduction that is left, it does alone.
#include <algorithm>

#include "kernels/cuda/grid.h"
#include "lowering/choices.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::kernels::cuda {
namespace {

using lowering::LoopKernel;

constexpr int kTile = 32;
constexpr size_t kMostTiles = 4;

/// A block reads a tile of each of `loads` along `row`, and writes the result's along `column`.
class Transpose {
 public:
  Transpose(const LoopKernel& loop, Index outer, Sym row, Sym column, std::vector<Expr> loads)
      : loop_(loop),
        outer_(std::move(outer)),
        row_(std::move(row)),
        column_(std::move(column)),
        loads_(std::move(loads)) {}

  Shape tiles() const {
    return lowering::concat(extentsOf(outer_),
                            {ceilDiv(extentOf(row_), kTile), ceilDiv(extentOf(column_), kTile)});
  }

  void operator()(Emitter& emitter) const {
    Code& code = emitter.code();
    const std::vector<Val> tile = unflatten(emitter, emitter.index(blockSymbol()), tiles());
    for (size_t d = 0; d < outer_.size(); ++d) emitter.bind(outer_[d], tile[d]);
    const auto forElements = [&](bool alongRow, const std::function<void(const Val&)>& body) {
      const Val fast = threadIndex(code) % kTile;
      for (int first = 0; first < kTile; first += kBlockThreads / kTile) {
        const Val slow = threadIndex(code) / kTile + first;
        const Val r = alongRow ? fast : slow;
        const Val c = alongRow ? slow : fast;
        const Val row = code.cast(tile.end()[-2], DType::I64) * kTile + code.cast(r, DType::I64);
        const Val column = code.cast(tile.back(), DType::I64) * kTile + code.cast(c, DType::I64);
        code.when(
            (row < emitter.index(extentOf(row_))) & (column < emitter.index(extentOf(column_))),
            [&] {
              emitter.scoped([&] {
                emitter.bind(row_, row);
                emitter.bind(column_, column);
                // The odd pitch puts a column's elements in different banks.
                body(r * (kTile + 1) + c);
              });
            });
      }
    };
    std::vector<Val> shared;
    for (const Expr& load : loads_)
      shared.push_back(code.sharedArray(load.dtype(), kTile * (kTile + 1)));
    forElements(true, [&](const Val& place) {
      for (size_t i = 0; i < loads_.size(); ++i)
        code.store(shared[i] + place, emitter.value(loads_[i]));
    });
    barrier(code);
    forElements(false, [&](const Val& place) {
      for (size_t i = 0; i < loads_.size(); ++i)
        emitter.bind(loads_[i], code.load(shared[i] + place));
      emitElement(emitter, loop_);
    });
  }

 private:
  const LoopKernel& loop_;
  Index outer_;
  Sym row_;
  Sym column_;
  std::vector<Expr> loads_;
};

/// A thread does all the cases of a butterfly, or both parts of a complex number.
std::optional<Grid> planCases(const Kernel& kernel, const LoopKernel& loop) {
  const Expr& value = loop.value;
  if (value->op != Op::Select || value->operands[0]->op != Op::Index || !loop.others.empty() ||
      loop.target->op != Op::Load || contains(value, Op::Reduce) ||
      contains(value, Op::Accumulator)) {
    return std::nullopt;
  }
  Index variables = indexOver(kernel.extents);
  const Index cases = caseVariablesOf(lowering::findChoosers(value));
  if (cases.empty()) return std::nullopt;
  std::erase_if(variables, [&](const Sym& x) { return std::ranges::count(cases, x) > 0; });
  if (variables.empty()) variables = {0};
  return threadsOver(variables, [=, &loop](Emitter& emitter) {
    const Shape counts = extentsOf(cases);
    for (int64_t n = 0; n < product(counts).hint(); ++n) {
      const Index at = lowering::unflatten(n, counts);
      ir::Rewrite chosen;
      for (size_t d = 0; d < at.size(); ++d) chosen.variables.emplace_back(cases[d], at[d]);
      emitter.store(rewrite(loop.target, chosen), emitter.value(rewrite(loop.value, chosen)));
    }
  });
}

}  // namespace

std::optional<Grid> planTranspose(const Kernel& kernel, const LoopKernel& loop, size_t mostTiles) {
  const Index variables = indexOver(kernel.extents);
  const auto isLong = [](const Sym& variable) { return extentOf(variable).hint() >= kTile / 2; };
  if (variables.empty() || !isLong(variables.back()) || contains(loop.value, Op::Reduce))
    return std::nullopt;
  const Sym& column = variables.back();
  for (size_t d = 0; d + 1 < variables.size(); ++d) {
    std::vector<Expr> loads = findUnguarded(loop.value, Op::Load);
    std::erase_if(loads, [&](const Expr& load) {
      return !isDense(load, variables[d]) || lowering::averageStep(load->indices[0], column) <= 1;
    });
    if (loads.empty() || loads.size() > mostTiles || !isLong(variables[d])) continue;
    const Index outer = lowering::without(lowering::without(variables, variables.size() - 1), d);
    const Transpose transpose(loop, outer, variables[d], column, loads);
    return Grid{product(transpose.tiles()), kBlockThreads, transpose};
  }
  return std::nullopt;
}

namespace {

Grid planLoop(const Kernel& kernel, const LoopKernel& loop, size_t mostTiles) {
  if (!loop.distinct) return planScatter(kernel, loop);
  if (std::optional<Grid> grid = planTeams(kernel, loop)) return *grid;
  if (std::optional<Grid> grid = planCases(kernel, loop)) return *grid;
  if (std::optional<Grid> grid = planTranspose(kernel, loop, mostTiles)) return *grid;

  Index variables = indexOver(kernel.extents);
  if (variables.empty()) variables = {0};
  const Sym column = variables.back();
  const int lanes =
      storesAlong(loop.target, column) ? chooseLanes({loop.target, loop.value}, column) : 1;
  const Sym lane = laneVariable(lanes);
  variables.back() = spareVariable(0, floorDiv(extentOf(column), lanes));
  return threadsOver(
      variables,
      [=, own = substituted(loop, column, variables.back() * lanes + lane)](Emitter& emitter) {
        emitter.withLanes({lane, emitter.code().integer(0), lanes},
                          [&] { emitElement(emitter, own); });
      });
}

}  // namespace

Grid planGrid(const Kernel& kernel, const LoopKernel& loop) {
  return planLoop(kernel, loop, kMostTiles);
}

// Each part has a range of the blocks. One that needs fewer threads has no barrier.
Grid planGrid(const Kernel& /*kernel*/, const lowering::JoinedKernel& joined) {
  std::vector<Grid> parts;
  Sym blocks = 0;
  for (const Kernel& part : joined.parts) {
    const size_t tiles = kMostTiles / joined.parts.size();
    blocks =
        blocks + parts.emplace_back(planLoop(part, std::get<LoopKernel>(part.body), tiles)).blocks;
  }
  const auto emit = [parts](Emitter& emitter) {
    Code& code = emitter.code();
    Val block = blockIndex(code);
    for (const Grid& part : parts) {
      const Val count = emitter.index(part.blocks);
      code.when((0 <= block) & (block < count) & (threadIndex(code) < part.threads),
                [&] { emitBlock(emitter, part, block); });
      block = block - count;
    }
  };
  return {blocks, std::ranges::max(parts, {}, &Grid::threads).threads, emit};
}

}  // namespace aotc::kernels::cuda
