// Operators that make a tensor from sizes and numbers.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/selection.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// A new tensor's dtype may come from `torch.set_default_dtype`, so it is taken from the trace.
Tensor filled(const Call& call, const Shape& shape, const Expr& value) {
  const DType dtype = call.traced().dtype;
  return call.builder().compute(shape, [&](const Index&) { return cast(value, dtype); });
}

Expr numberOf(const Call& call, std::string_view name) {
  return call.scalar(name, call.tensor(name).dtype);
}

/// Declares `name`, `name_like` and `new_name`.
void addFills(OperatorTable& ops, std::string_view name, std::string_view parameter,
              const std::function<Expr(const Call&)>& value) {
  const Lowering sized = [=](const Call& c) { return filled(c, c.sizes("size"), value(c)); };
  if (name == "empty") {
    ops.add(fmt::format("empty.memory_format (size, {}, memory_format=None)", kTensorOptions),
            sized);
    ops.add(fmt::format("empty_strided (size, stride, {})", kTensorOptions), sized);
    ops.add(fmt::format("empty_permuted (size, physical_layout, {})", kTensorOptions), sized);
    ops.add(fmt::format("new_empty_strided (self, size, stride, {})", kTensorOptions), sized);
  } else {
    ops.add(fmt::format("{} (size, {}{})", name, parameter, kTensorOptions), sized);
  }
  ops.add(fmt::format("new_{} (self, size, {}{})", name, parameter, kTensorOptions), sized);
  ops.add(fmt::format("{}_like (self, {}{}, memory_format=None)", name, parameter, kTensorOptions),
          [=](const Call& c) { return filled(c, c.self().shape, value(c)); });
}

Tensor arange(const Call& call) {
  const DType dtype = call.traced().dtype;
  const DType exact = isFloat(dtype) ? DType::F64 : DType::I64;
  const Expr start = call.has("start") ? call.scalar("start", exact) : constant(exact, 0);
  const Expr step = call.has("step") ? call.scalar("step", exact) : constant(exact, 1);
  const auto isWhole = [&](std::string_view name) {
    return !call.has(name) || call.arg(name).getIf<Sym>() != nullptr;
  };
  Sym length = call.traced().shape.at(0);
  if (isWhole("start") && isWhole("end") && isWhole("step")) {
    length = ceilDiv(call.size("end") - (call.has("start") ? call.size("start") : 0),
                     call.has("step") ? call.size("step") : 1);
  }
  call.builder().require(lessEqual(0, length), "arange steps away from its end");
  return call.builder().compute({length}, [&](const Index& i) {
    return cast(start + cast(indexValue(i[0]), exact) * step, dtype);
  });
}

/// Evenly spaced, and counted from the nearer end so that both ends are exact.
Tensor spaced(const Call& call) {
  const DType dtype = call.traced().dtype;
  const Sym steps = call.size("steps");
  const auto wide = [](const Sym& n) { return cast(indexValue(n), DType::F64); };
  const Expr start = cast(call.scalar("start", dtype), DType::F64);
  const Expr end = cast(call.scalar("end", dtype), DType::F64);
  const Expr step = (end - start) / wide(max(steps - 1, 1));
  return call.builder().compute({steps}, [&](const Index& i) {
    const Expr value = select(condition(less(i[0], max(floorDiv(steps, 2), 1))),
                              start + step * wide(i[0]), end - step * wide(steps - 1 - i[0]));
    return cast(call.has("base") ? math::pow(call.scalar("base", DType::F64), value) : value,
                dtype);
  });
}

/// Declares a window function. `shape` gets the position as a fraction of the window's length.
void addWindow(OperatorTable& ops, std::string_view name,
               std::vector<std::pair<std::string, std::string>> overloads,
               const std::function<Expr(const Call&, const Expr&)>& shape) {
  overloads.insert(overloads.begin(), {{"default", ""}, {"periodic", "periodic, "}});
  for (const auto& [overload, parameters] : overloads) {
    ops.add(fmt::format("{}_window.{} (window_length, {}{})", name, overload, parameters,
                        kTensorOptions),
            [=](const Call& c) {
              const Sym length = c.size("window_length");
              const Sym period = !c.has("periodic") || c.flag("periodic") ? length : length - 1;
              return c.builder().compute({length}, [&](const Index& i) {
                const Expr t =
                    cast(indexValue(i[0]), DType::F64) / cast(indexValue(period), DType::F64);
                return cast(select(condition(equal(length, 1)), 1, shape(c, t)), c.traced().dtype);
              });
            });
  }
}

void addWindows(OperatorTable& ops) {
  const auto wave = [](const Expr& t) { return cos(t * (2 * std::numbers::pi)); };
  addWindow(ops, "hann", {}, [=](const Call&, const Expr& t) { return 0.5 - wave(t) * 0.5; });
  addWindow(
      ops, "hamming",
      {{"periodic_alpha", "periodic, alpha, "}, {"periodic_alpha_beta", "periodic, alpha, beta, "}},
      [=](const Call& c, const Expr& t) {
        return (c.has("alpha") ? c.real("alpha") : 0.54) -
               wave(t) * (c.has("beta") ? c.real("beta") : 0.46);
      });
  addWindow(ops, "blackman", {},
            [=](const Call&, const Expr& t) { return 0.42 - wave(t) * 0.5 + wave(t * 2) * 0.08; });
  addWindow(ops, "bartlett", {}, [](const Call&, const Expr& t) { return 1 - abs(t * 2 - 1); });
}

Tensor triangleIndices(const Call& call, bool lower) {
  const Tensor mask =
      call.builder().compute({call.size("row"), call.size("col")}, [&](const Index& i) {
        const Sym above = i[1] - i[0] - call.size("offset");
        return condition(lessEqual(lower ? above : -above, 0));
      });
  // The count follows from the sizes, and export has worked it out.
  const Tensor positions = firstTrue(mask, call.traced().shape.at(1));
  return convert(transpose(coordinates(positions, mask.shape), 0, 1), call.traced().dtype);
}

}  // namespace

void addCreationOperators(OperatorTable& ops) {
  const auto always = [](int value) { return [=](const Call&) { return ir::indexValue(value); }; };
  addFills(ops, "zeros", "", always(0));
  addFills(ops, "ones", "", always(1));
  // Zeros, so that a result never depends on what the arena held.
  addFills(ops, "empty", "", always(0));
  addFills(ops, "full", "fill_value, ", [](const Call& c) { return numberOf(c, "fill_value"); });
  ops.add("fill.Scalar fill.Tensor (self, value)",
          [](const Call& c) { return filled(c, c.self().shape, numberOf(c, "value")); });
  ops.add("zero (self)",
          [](const Call& c) { return filled(c, c.self().shape, ir::indexValue(0)); });
  ops.add(fmt::format("scalar_tensor (s, {})", kTensorOptions),
          [](const Call& c) { return filled(c, {}, numberOf(c, "s")); });
  ops.add(fmt::format("arange (end, {})", kTensorOptions), arange);
  ops.add(fmt::format("arange.start (start, end, {})", kTensorOptions), arange);
  ops.add(fmt::format("arange.start_step (start, end, step=1, {})", kTensorOptions), arange);
  for (const char* overload : {"default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"}) {
    ops.add(
        {fmt::format("linspace.{} (start, end, steps, {})", overload, kTensorOptions),
         fmt::format("logspace.{} (start, end, steps, base=10.0, {})", overload, kTensorOptions)},
        spaced);
  }
  addWindows(ops);
  for (const bool lower : {true, false}) {
    ops.add(fmt::format("tri{}_indices (row, col, offset=0, dtype=i64, layout=None, device=None, "
                        "pin_memory=None)",
                        lower ? 'l' : 'u'),
            [=](const Call& c) { return triangleIndices(c, lower); });
  }

  const Lowering eye = [](const Call& c) {
    const DType dtype = c.traced().dtype;
    return c.builder().compute({c.size("n"), c.size(c.has("m") ? "m" : "n")}, [&](const Index& i) {
      return cast(condition(equal(i[0], i[1])), dtype);
    });
  };
  ops.add(fmt::format("eye (n, {})", kTensorOptions), eye);
  ops.add(fmt::format("eye.m (n, m, {})", kTensorOptions), eye);
}

}  // namespace aotc::lowering
