// Reductions. A team of threads takes one row: it does each of the row's reductions together, and
// then shares out the row's own elements.
//
// If a row is short enough, the loops over it are written out, and all give a thread the same
// elements. Equal expressions are computed once, so the row is then read once, and stays in
// registers. That is all there is to a one-pass softmax or norm.
#include <algorithm>
#include <ranges>
#include <set>

#include "kernels/cuda/grid.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::kernels::cuda {
namespace {

using lowering::LoopKernel;

constexpr int kLargestTeam = 512;
/// A shorter reduction is not worth sharing.
constexpr int64_t kShortestShared = 16;
/// With this many results, a thread for each keeps a GPU busy.
constexpr int64_t kManyResults = 32 * 1024;
/// An f32 sum with more steps than this in one thread is carried in f64.
constexpr int64_t kLongestSingleSum = 512;
/// How many times shorter a reduction is than a row, for it to cost little beside that.
constexpr int64_t kFarShorter = 4;
/// A longer row is shared among teams, if its reductions are far shorter.
constexpr int64_t kLongestWholeRow = 4096;

struct Plan {
  Index rows;
  /// 0 if a row has one result.
  Sym column;
  int lanes = 1;
  int members = 1;
  int threads = kBlockThreads;
  /// Neighbouring threads have neighbouring rows, since it is those that lie side by side.
  /// A thread's vector is then one of rows.
  bool isInterleaved = false;
  /// If not 0, a team stores only so many of a row's columns, and the last of `rows` says which.
  int64_t slice = 0;

  int teams() const { return threads / members; }
  /// How many vectors a thread may hold.
  int mostSteps() const { return lanes > 4 ? 4 : 8; }
};

Sym lengthOf(const Expr& reduction) { return product(extentsOf(reduction->indices)); }

/// The reductions that have one value for each row, and are worth sharing.
std::vector<Expr> sharedReductions(const Expr& value, const Plan& plan) {
  std::vector<Expr> found = findUnguarded(value, Op::Reduce);
  std::erase_if(found, [&](const Expr& x) {
    const auto isRow = [&](const Sym& variable) {
      return std::ranges::count(plan.rows, variable) > 0 ||
             (plan.isInterleaved && variable == laneVariable(plan.lanes));
    };
    return !std::ranges::all_of(x->freeVariables, isRow) ||
           lengthOf(x).bounds().max < kShortestShared || contains(x, Op::Accumulator);
  });
  return found;
}

/// As `exchange`, for each lane of a vector.
Val exchangeEach(const Val& x, int bits) {
  if (x.lanes == 1) return exchange(x, bits);
  Code& code = *x.code;
  Val result = x;
  for (int lane = 0; lane < x.lanes; ++lane) {
    const Val theirs = exchange(code.lane(x, code.integer(lane)), bits);
    result = select(eq(code.iota(x.lanes, DType::I32), lane), theirs, result);
  }
  return result;
}

class Team {
 public:
  Team(Emitter& emitter, const Plan& plan)
      : emitter_(emitter),
        code_(emitter.code()),
        plan_(plan),
        lane_(laneVariable(plan.lanes)),
        spacing_(plan.isInterleaved ? plan.teams() : 1),
        member_(threadIndex(code_) / spacing_ % plan.members) {}

  void emit(LoopKernel loop) {
    const Val team = plan_.isInterleaved ? threadIndex(code_) % plan_.teams()
                                         : threadIndex(code_) / plan_.members;
    const Val row = blockIndex(code_) * plan_.teams() + code_.cast(team, DType::I64);
    const Val rows = emitter_.index(product(extentsOf(plan_.rows)));
    // Teams past the end repeat the last row, so as to be there for every barrier.
    bindAll(emitter_, plan_.rows, minimum(row, rows - 1));
    emitter_.withLanes({lane_, code_.integer(0), plan_.lanes}, [&] {
      loop.value = withReductionsDone(loop.value, loop.others);
      code_.when(row < rows, [&] { emitResults(loop); });
    });
  }

 private:
  /// Each reduction gives way to a load of no operand, which stands for its result.
  Expr withReductionsDone(Expr value, std::vector<LoopKernel::Store>& others) {
    for (int done = 0;; ++done) {
      value = rewrite(value, {});
      const std::vector<Expr> left = sharedReductions(value, plan_);
      if (left.empty()) return value;
      const Expr result =
          load(ir::Value{-2 - done}, left[0].dtype(), {plan_.isInterleaved ? lane_ : 0});
      emitter_.bind(result, reduce(left[0]));
      const auto replace = [&](const Expr& x) {
        return x == left[0] ? std::optional(result) : std::nullopt;
      };
      const Expr before = std::exchange(value, rewrite(value, {.replace = replace}));
      if (value == before) throw InternalError("a reduction changed as it was being replaced");
      for (LoopKernel::Store& other : others)
        other.value = rewrite(other.value, {.replace = replace});
    }
  }

  void emitResults(LoopKernel loop) {
    if (plan_.column == 0) return code_.when(eq(member_, 0), [&] { emitElement(emitter_, loop); });
    emitter_.hoist(loop.value);
    const auto isPerRow = [&](const LoopKernel::Store& x) { return !x.target.uses(plan_.column); };
    for (const LoopKernel::Store& other : loop.others | std::views::filter(isPerRow)) {
      const Val value = emitter_.value(other.value);
      code_.when(eq(member_, 0),
                 [&] { emitter_.scoped([&] { emitter_.store(other.target, value); }); });
    }
    std::erase_if(loop.others, isPerRow);
    const Sym columns = extentOf(plan_.column);
    const bool isSliced = plan_.slice > 0;
    const Sym first = isSliced ? plan_.rows.back() * plan_.slice : 0;
    forVectors({isSliced ? plan_.slice : columns}, plan_.lanes, [&](const Index& at, Val isOwn) {
      const Sym column = first + at[0];
      if (isSliced) isOwn = isOwn & (emitter_.index(column - lane_) < emitter_.index(columns));
      code_.when(isOwn, [&] {
        emitter_.scoped([&] { emitElement(emitter_, substituted(loop, plan_.column, column)); });
      });
    });
  }

  Val reduce(const Expr& node) {
    const bool hasVectors =
        !plan_.isInterleaved && mod(extentOf(node->indices.back()), plan_.lanes) == 0;
    const int lanes = hasVectors ? plan_.lanes : 1;
    const int results = plan_.isInterleaved ? plan_.lanes : 1;
    const double steps = static_cast<double>(lengthOf(node).bounds().max) / (lanes * plan_.members);
    const bool widens =
        node.dtype() == DType::F32 && node->combine == Op::Add && steps > kLongestSingleSum;
    const DType carried = widens ? DType::F64 : node.dtype();
    Var total(code_.splat(emitter_.value(identityOf(node->combine, carried)), results));
    forVectors(extentsOf(node->indices), lanes, [&](const Index& at, const Val& isOwn) {
      ir::Rewrite onto;
      for (size_t d = 0; d < at.size(); ++d) onto.variables.emplace_back(node->indices[d], at[d]);
      const Val terms =
          code_.splat(emitter_.value(rewrite(node->operands[0], onto)), lanes * results);
      const Val part = code_.cast(hasVectors ? code_.fold(node->combine, terms) : terms, carried);
      total.set(select(isOwn, code_.apply(node->combine, {total.get(), part}), total.get()));
    });
    return combine(node->combine, code_.cast(total.get(), node.dtype()));
  }

  /// Deals the vectors of a row-major shape among the team. A thread that is left without one in
  /// the last round gets another's, and is told so.
  void forVectors(Shape shape, int lanes,
                  const std::function<void(const Index&, const Val& isOwn)>& body) {
    const bool hasElements =
        product(shape).bounds().min > 0 || shape == Shape{extentOf(plan_.column)};
    shape.back() = floorDiv(shape.back(), lanes);
    const Sym count = product(shape);
    const auto indexAt = [&](const Sym& vector) {
      Index at = lowering::unflatten(vector, shape);
      if (lanes > 1) at.back() = at.back() * lanes + lane_;
      return at;
    };
    const Val always = code_.integer(1, DType::Bool);
    if (!hasElements || count.bounds().max > plan_.members * plan_.mostSteps()) {
      const Sym vector = spareVariable(plan_.mostSteps(), count);
      return code_.loop(code_.cast(member_, DType::I64), emitter_.index(count), plan_.members,
                        [&](const Val& i) {
                          emitter_.scoped([&] {
                            emitter_.bind(vector, i);
                            body(indexAt(vector), always);
                          });
                        });
    }
    const Val end = code_.cast(emitter_.index(count), DType::I32);
    for (int step = 0; step * plan_.members < count.bounds().max; ++step) {
      const Sym vector = spareVariable(step, count);
      const Val position = member_ + step * plan_.members;
      const bool isFull = (step + 1) * plan_.members <= count.bounds().min;
      if (bound_.insert(vector.hash()).second)
        emitter_.bind(vector, isFull ? position : minimum(position, end - 1));
      body(indexAt(vector), isFull ? always : position < end);
    }
  }

  /// Gives every member the same total: within a warp by shuffles, and then through shared memory.
  Val combine(Op op, Val x) {
    const int span = spacing_ * plan_.members;
    for (int bit = spacing_; bit < std::min(span, kWarp); bit *= 2)
      x = code_.apply(op, {x, exchangeEach(x, bit)});
    if (span <= kWarp) return x;
    const bool isFirst = !shared_;
    if (isFirst) shared_ = code_.sharedArray(DType::I64, plan_.threads * x.lanes);
    if (!isFirst) barrier(code_);
    const auto slot = [&](const Val& thread) {
      const int bytes = std::min(x.lanes * byteSize(x.dtype), 16);
      return (shared_->as(x.dtype) + thread * x.lanes).alignedTo(bytes);
    };
    code_.store(slot(threadIndex(code_)), x);
    barrier(code_);
    const Val first = threadIndex(code_) - member_ * spacing_;
    x = code_.load(slot(first), x.lanes);
    for (int at = kWarp; at < span; at += kWarp)
      x = code_.apply(op, {x, code_.load(slot(first + at), x.lanes)});
    return x;
  }

  Emitter& emitter_;
  Code& code_;
  const Plan& plan_;
  Sym lane_;
  /// How far apart the threads of a team are.
  int spacing_;
  Val member_;
  std::set<ir::Hash> bound_;
  std::optional<Val> shared_;
};

/// Whether more of the reduction's loads lie along `variable` than along its own.
bool liesAcross(const Expr& reduction, const Sym& variable) {
  return reduction.uses(variable) &&
         countGathers(reduction, variable) < countGathers(reduction, reduction->indices.back());
}

int64_t longestOf(const std::vector<Expr>& reductions) {
  int64_t longest = 0;
  for (const Expr& x : reductions) longest = std::max(longest, lengthOf(x).hint());
  return longest;
}

/// Returns the loop, with its last variable in vectors.
LoopKernel sizeTeamsAcrossMemory(Plan& plan, const LoopKernel& loop, int64_t length) {
  constexpr int64_t kEnoughBlocks = 512;
  const Sym last = plan.rows.back();
  if (loop.target->op == Op::Load && isDense(loop.target, last))
    plan.lanes = chooseLanes({loop.target, loop.value}, last);
  plan.rows.back() = spareVariable(14, floorDiv(extentOf(last), plan.lanes));
  const Sym vectors = product(extentsOf(plan.rows));
  int teams = lanesFor(vectors, kWarp);
  // Fewer rows make more blocks, as long as they fill their sectors and each member has work.
  while (teams * plan.lanes > kWarp && vectors.hint() < kEnoughBlocks * teams &&
         length > 2 * kBlockThreads / teams) {
    teams /= 2;
  }
  plan.members = kBlockThreads / teams;
  return substituted(loop, last, plan.rows.back() * plan.lanes + laneVariable(plan.lanes));
}

void sizeTeamsAlongMemory(Plan& plan, const LoopKernel& loop, const std::vector<Expr>& reductions) {
  plan.lanes = plan.column == 0 ? 8 : chooseLanes({loop.target, loop.value}, plan.column);
  if (plan.column != 0 && (loop.target->op != Op::Load || !isDense(loop.target, plan.column)))
    plan.lanes = 1;
  const int64_t columns = extentOf(plan.column).hint();
  const int64_t longest = std::max(columns, longestOf(reductions));
  bool isFixed = extentOf(plan.column).constant().has_value();
  for (const Expr& reduction : reductions) {
    // One that is far shorter than the rest can do without vectors.
    if (lengthOf(reduction).hint() * kFarShorter > longest)
      plan.lanes =
          std::min(plan.lanes, chooseLanes(reduction->operands, reduction->indices.back()));
    isFixed = isFixed && lengthOf(reduction).constant();
  }
  if (columns > kLongestWholeRow && longestOf(reductions) * kFarShorter <= columns) {
    // Each team does the reductions again, for a slice of the row that is long beside them.
    plan.members = std::max(lanesFor(longestOf(reductions), kBlockThreads), kWarp);
    plan.threads = std::max(plan.members, kBlockThreads / 2);
    const int64_t step = int64_t{plan.members} * plan.lanes;
    plan.slice = step * std::max<int64_t>(2, kFarShorter * longestOf(reductions) / step);
    plan.rows.push_back(spareVariable(14, ceilDiv(extentOf(plan.column), plan.slice)));
    return;
  }
  const int64_t vectors = longest / plan.lanes;
  // With rows enough to go round, fewer threads that do more spend less on combining.
  const int64_t steps = product(extentsOf(plan.rows)).bounds().max >= 512 ? 4 : 1;
  const int least = isFixed ? lanesFor(vectors, kWarp) : kWarp;
  plan.members = std::max(lanesFor((vectors + steps - 1) / steps, kLargestTeam), least);
  plan.threads = std::max(plan.members, kBlockThreads / 2);
}

}  // namespace

std::optional<Grid> planTeams(const Kernel& kernel, const LoopKernel& loop) {
  const Index variables = indexOver(kernel.extents);
  const Sym last = variables.empty() ? 0 : variables.back();
  Plan plan{variables.empty() ? Index() : lowering::without(variables, variables.size() - 1), last};
  std::vector<Expr> reductions = sharedReductions(loop.value, plan);
  // A team takes one result instead, if that is where the long reductions are.
  const Plan byResult{variables, 0};
  if (std::vector<Expr> all = sharedReductions(loop.value, byResult);
      reductions.empty() || longestOf(all) > 2 * longestOf(reductions)) {
    plan = byResult;
    reductions = std::move(all);
  }
  if (reductions.empty()) return std::nullopt;

  const Expr longest =
      std::ranges::max(reductions, {}, [](const Expr& x) { return lengthOf(x).hint(); });
  plan.isInterleaved = plan.column == 0 && liesAcross(longest, last);
  LoopKernel own = loop;
  if (plan.isInterleaved) {
    own = sizeTeamsAcrossMemory(plan, loop, longestOf(reductions));
  } else {
    sizeTeamsAlongMemory(plan, loop, reductions);
  }
  const Sym rows = product(extentsOf(plan.rows));
  if (plan.isInterleaved && rows.hint() >= kManyResults) return std::nullopt;
  return Grid{ceilDiv(rows, plan.teams()) * less(0, extentOf(plan.column)), plan.threads,
              [plan, own](Emitter& emitter) { Team(emitter, plan).emit(own); }};
}

}  // namespace aotc::kernels::cuda
