// Operators that make a tensor from sizes and numbers.
#include <algorithm>
#include <cmath>

#include "lowering/ops/elementwise.h"

namespace aotc::lowering {
namespace {

constexpr std::string_view kOptions = "dtype=None, layout=None, device=None, pin_memory=None";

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
    ops.add(fmt::format("empty.memory_format (size, {}, memory_format=None)", kOptions), sized);
    ops.add(fmt::format("empty_strided (size, stride, {})", kOptions), sized);
  } else {
    ops.add(fmt::format("{} (size, {}{})", name, parameter, kOptions), sized);
  }
  ops.add(fmt::format("new_{} (self, size, {}{})", name, parameter, kOptions), sized);
  ops.add(fmt::format("{}_like (self, {}{}, memory_format=None)", name, parameter, kOptions),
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
  ops.add(fmt::format("scalar_tensor (s, {})", kOptions),
          [](const Call& c) { return filled(c, {}, numberOf(c, "s")); });
  ops.add(fmt::format("arange (end, {})", kOptions), arange);
  ops.add(fmt::format("arange.start (start, end, {})", kOptions), arange);
  ops.add(fmt::format("arange.start_step (start, end, step=1, {})", kOptions), arange);

  const Lowering eye = [](const Call& c) {
    const DType dtype = c.traced().dtype;
    return c.builder().compute({c.size("n"), c.size(c.has("m") ? "m" : "n")}, [&](const Index& i) {
      return cast(condition(equal(i[0], i[1])), dtype);
    });
  };
  ops.add(fmt::format("eye (n, {})", kOptions), eye);
  ops.add(fmt::format("eye.m (n, m, {})", kOptions), eye);
}

}  // namespace aotc::lowering
