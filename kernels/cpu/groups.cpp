#include "kernels/cpu/groups.h"

#include <algorithm>
#include <unordered_set>

#include "kernels/codegen/element.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/prims.h"

namespace aotc::kernels {
namespace {

/// Each takes a register for its sum.
constexpr int64_t kMostRows = 8;
constexpr int64_t kFewestRows = 4;
/// Keeps the code small.
constexpr int kLargestBody = 100;

/// The count that repeats the fewest rows, since the last group overlaps the one before.
int64_t rowsAtOnce(int64_t extent) {
  int64_t best = std::min(extent, kMostRows);
  const auto done = [&](int64_t count) { return (extent + count - 1) / count * count; };
  for (int64_t count = best - 1; count >= kFewestRows; --count) {
    if (done(count) < done(best)) best = count;
  }
  return best;
}

struct Group {
  /// The first of its rows.
  Sym start;
  std::vector<Expr> targets;
  std::vector<Expr> values;
  std::vector<Expr> reductions;
};

std::optional<Group> groupRows(const lowering::LoopKernel& loop, const Sym& row, int64_t count) {
  Group group{Sym::variable(row.atom()->id, extentOf(row) - count + 1)};
  std::unordered_set<ir::Hash, ir::ByHash> distinct;
  size_t loads = 0;
  for (int64_t r = 0; r < count; ++r) {
    const ir::Rewrite moved{.variables = {{row, group.start + r}}};
    group.targets.push_back(rewrite(loop.target, moved));
    group.values.push_back(rewrite(loop.value, moved));
    const std::vector<Expr> found = findAll(group.values.back(), Op::Reduce);
    if (found.size() != 1) return std::nullopt;
    group.reductions.push_back(found[0]);
    if (found[0]->indices != group.reductions[0]->indices) return std::nullopt;
    for (const Expr& load : findAll(found[0], Op::Load)) distinct.insert(load.hash()), ++loads;
  }
  return distinct.size() * 2 <= loads ? std::optional(group) : std::nullopt;
}

/// Whether it has one result, and the iterations may be done in any order, and even twice.
bool onlyWrites(const lowering::LoopKernel& loop) {
  const auto readsResult = [&](const Expr& x) { return x->source == loop.target->source; };
  return loop.distinct && loop.others.empty() && loop.target->op == Op::Load &&
         !contains(loop.value, Op::Accumulator) &&
         std::ranges::none_of(findAll(loop.value, Op::Load), readsResult);
}

/// Whether `part` is evaluated whenever `root` is.
bool isUnconditional(const Expr& root, const Expr& part) {
  const auto hides = [&](const Expr& x) {
    return std::ranges::count(findAll(x, part->op), part) > 0;
  };
  return std::ranges::none_of(findAll(root, Op::If), hides) && !contains(root, Op::Let);
}

}  // namespace

std::optional<Work> planWindows(const Kernel& kernel, const lowering::LoopKernel& loop,
                                const Target& target) {
  const Index variables = indexOver(kernel.extents);
  const std::vector<Expr> reductions = findAll(loop.value, Op::Reduce);
  if (variables.size() < 2 || reductions.size() != 1 || !onlyWrites(loop) ||
      lowering::sizeOf(loop.value) > kLargestBody) {
    return std::nullopt;
  }
  const size_t last = variables.size() - 2;
  const Sym& row = variables[last];
  const Sym& column = variables.back();
  const Sym extent = kernel.extents[last];
  if (extent.hint() < kFewestRows || !reductions[0].uses(column) ||
      !isUnconditional(loop.value, reductions[0])) {
    return std::nullopt;
  }
  const int64_t count = rowsAtOnce(extent.hint());
  const std::optional<Group> group = groupRows(loop, row, count);
  if (!group) return std::nullopt;

  const int lanes = lanesFor(extentOf(column), target.floatLanes());
  const auto emitGroup = [=](Emitter& emitter) {
    emitter.forLanes(column, lanes, [&] {
      emitter.reduceTogether(group->reductions);
      for (int64_t r = 0; r < count; ++r)
        emitter.store(group->targets[r], emitter.value(group->values[r]));
    });
  };
  Sym cycles = ceilDiv(extentOf(column), lanes) * (count * lowering::sizeOf(loop.value) / 4);
  for (const Sym& k : reductions[0]->indices) cycles = cycles * extentOf(k);
  // The last unit also has the group that overlaps its own, so that no two threads write one row.
  const Sym units = max(floorDiv(extent, count), 1);
  return Work{lowering::concat(lowering::sliceOf(kernel.extents, 0, last), {units}), cycles,
              [=, &loop](Emitter& emitter, const std::vector<Val>& outer, const Val& begin,
                         const Val& end) {
                for (size_t d = 0; d < last; ++d) emitter.bind(variables[d], outer[d]);
                Code& code = emitter.code();
                const Val length = emitter.index(extent);
                const Val stop = select(eq(end, emitter.index(units)), length, end * count);
                const auto inGroups = [&] {
                  code.loop(begin * count, stop, count, [&](const Val& first) {
                    emitter.scoped([&] {
                      emitter.bind(group->start, minimum(first, length - count));
                      emitGroup(emitter);
                    });
                  });
                };
                if (extent.bounds().min >= count) return inGroups();
                code.when(count <= length, inGroups, [&] {
                  emitter.forEach(row, 0, length, [&] {
                    emitter.forLanes(column, lanes, [&] { emitElement(emitter, loop); });
                  });
                });
              }};
}

}  // namespace aotc::kernels
