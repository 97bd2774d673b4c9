#include "kernels/cuda/grid.h"

#include <algorithm>
#include <unordered_set>

#include "lowering/prims.h"

namespace aotc::kernels::cuda {

Sym spareVariable(int number, const Sym& extent) {
  return Sym::variable(ir::kFirstBoundVariable - 16 + number, extent);
}

Shape extentsOf(const Index& variables) {
  Shape extents;
  for (const Sym& variable : variables) extents.push_back(extentOf(variable));
  return extents;
}

std::vector<Val> unflatten(Emitter& emitter, const Val& position, const Shape& extents) {
  Code& code = emitter.code();
  // A GPU divides 32 bits several times faster than 64.
  const DType dtype = product(extents).bounds().max <= INT32_MAX ? DType::I32 : DType::I64;
  std::vector<Val> index(extents.size());
  Val rest = code.cast(position, dtype);
  for (size_t d = extents.size(); d-- > 1;) {
    const Val extent = code.cast(emitter.index(max(extents[d], 1)), dtype);
    const Val quotient = rest / extent;
    index[d] = rest - quotient * extent;
    rest = quotient;
  }
  if (!index.empty()) index[0] = rest;
  return index;
}

void bindAll(Emitter& emitter, const Index& variables, const Val& position) {
  const std::vector<Val> index = unflatten(emitter, position, extentsOf(variables));
  for (size_t d = 0; d < index.size(); ++d) emitter.bind(variables[d], index[d]);
}

Grid threadsOver(const Index& variables, std::function<void(Emitter&)> body) {
  const Sym count = product(extentsOf(variables));
  // Smaller blocks spread a little work over more processors.
  const int threads = count.bounds().max <= 64 * 1024 ? kBlockThreads / 2 : kBlockThreads;
  return {ceilDiv(count, threads), threads, [=, body = std::move(body)](Emitter& emitter) {
            Code& code = emitter.code();
            const Val position =
                blockIndex(code) * threads + code.cast(threadIndex(code), DType::I64);
            code.when(position < emitter.index(count), [&] {
              bindAll(emitter, variables, position);
              body(emitter);
            });
          }};
}

Grid blocksOver(const Index& variables, int threads, std::function<void(Emitter&)> body) {
  return {product(extentsOf(variables)), threads, [=, body = std::move(body)](Emitter& emitter) {
            bindAll(emitter, variables, blockIndex(emitter.code()));
            body(emitter);
          }};
}

int threadsFor(const Sym& items) {
  const int64_t likely =
      items.constant() ? items.hint() : std::max<int64_t>(items.hint(), kBlockThreads);
  return std::max(lanesFor(likely, 1024), kWarp);
}

Expr substituted(const Expr& x, const Sym& variable, const Sym& replacement) {
  return variable.constant() ? x : rewrite(x, {.variables = {{variable, replacement}}});
}

lowering::LoopKernel substituted(lowering::LoopKernel loop, const Sym& variable,
                                 const Sym& replacement) {
  loop.target = substituted(loop.target, variable, replacement);
  loop.value = substituted(loop.value, variable, replacement);
  for (auto& [target, value] : loop.others) {
    target = substituted(target, variable, replacement);
    value = substituted(value, variable, replacement);
  }
  return loop;
}

std::vector<Expr> findUnguarded(const Expr& root, Op op) {
  std::vector<Expr> found;
  std::unordered_set<ir::Hash, ir::ByHash> seen;
  const std::function<void(const Expr&)> walk = [&](const Expr& x) {
    if (!seen.insert(x.hash()).second) return;
    if (x->op == Op::If || x->op == Op::Let) {
      walk(x->operands[0]);
    } else if (!checksInLoopThatMayBeEmpty(x)) {
      std::ranges::for_each(x->operands, walk);
    }
    if (x->op == op) found.push_back(x);
  };
  walk(root);
  return found;
}

int chooseLanes(const std::vector<Expr>& exprs, const Sym& variable) {
  // Each lane is a copy of the arithmetic, for ptxas to assemble.
  constexpr int kMostOperations = 600;
  int widest = 0;
  int size = 0;
  for (const Expr& root : exprs) {
    visit(root, [&](const Expr& x) {
      if (x->op == Op::Load && isDense(x, variable)) widest = std::max(widest, byteSize(x.dtype()));
      if (x.uses(variable)) size += x->op == Op::Sin || x->op == Op::Cos ? 200 : 1;
      if (x.uses(variable) && x->op >= Op::Exp && x->op <= Op::Erf) size += 30;
    });
  }
  int lanes = widest == 0 ? 1 : std::min(16 / widest, 8);
  while (lanes > 1 && (mod(extentOf(variable), lanes) != 0 || size * lanes > kMostOperations))
    lanes /= 2;
  return lanes;
}

std::optional<Expr> termOf(const Expr& step) {
  if (step->operands.size() != 2 || step->op == Op::Let) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Expr& other = step->operands[1 - side];
    if (step->operands[side]->op == Op::Accumulator && !contains(other, Op::Accumulator))
      return other;
  }
  return std::nullopt;
}

}  // namespace aotc::kernels::cuda
