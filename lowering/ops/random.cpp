// Random operators. They match eager in distribution only.
#include "lowering/ops/random.h"

#include <cmath>
#include <numbers>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Expr word(uint64_t value) { return integerConstant(DType::U64, static_cast<int64_t>(value)); }

/// The step and the output function of the SplitMix64 generator.
constexpr uint64_t kGoldenStep = 0x9e3779b97f4a7c15;
Expr mix(Expr z) {
  z = (z ^ (z >> 30)) * word(0xbf58476d1ce4e5b9);
  z = (z ^ (z >> 27)) * word(0x94d049bb133111eb);
  return z ^ (z >> 31);
}

int significantBits(DType dtype) {
  if (isHalf(dtype)) return dtype == DType::F16 ? 11 : 8;
  return dtype == DType::F32 ? 24 : 53;
}

/// The top `count` bits as a fraction.
Expr fraction(const Expr& bits, int count, DType dtype) {
  const DType narrowest = count < 32 ? DType::I32 : DType::I64;
  return cast(cast(bits >> (64 - count), narrowest), dtype) * std::ldexp(1.0, -count);
}

/// The value of one element, for a result of this dtype.
using Draw = std::function<Expr(const Call&, const RandomStream&, const Index&, DType)>;

/// The result has the shape and the dtype that export recorded.
Lowering drawing(const Draw& draw) {
  return [=](const Call& call) {
    if (call.has("generator")) throw Unsupported("it cannot draw from a torch.Generator");
    const ir::Tensor result = call.traced();
    const RandomStream stream(call.builder(), result.shape);
    return call.builder().compute(result.shape, [&](const Index& i) {
      return cast(draw(call, stream, i, result.dtype), result.dtype);
    });
  };
}

/// For the in-place operators whose defaults no pure one shares.
Lowering overwriting(const Draw& draw) {
  return [lower = drawing(draw)](const Call& call) {
    call.builder().write(call.self(), lower(call).tensors.at(0));
    return call.self();
  };
}

/// A parameter of a distribution, whether it is a number, a tensor or not there.
Expr parameter(const Call& call, std::string_view name, const Index& i, DType dtype,
               double otherwise = 0) {
  return call.has(name) ? cast(call.tensor(name).broadcast(i), dtype) : constant(dtype, otherwise);
}

Expr uniform(const Call& call, const RandomStream& stream, const Index& i, DType dtype) {
  const Expr share = stream.uniform(i, dtype);
  if (!call.has("to")) return share;
  const Expr low = widen(parameter(call, "from", i, dtype));
  const Expr high = widen(parameter(call, "to", i, dtype));
  const Expr value = widen(cast(low + share * (high - low), dtype));
  return call.builder().check(low <= high, select(value < high, value, low),
                              "a uniform range ends before it starts");
}

Expr normal(const Call& call, const RandomStream& stream, const Index& i, DType dtype) {
  const Expr standard = stream.normal(i, dtype);
  if (!call.has("std")) return standard;
  const Expr spread = parameter(call, "std", i, standard.dtype());
  return call.builder().check(spread >= 0,
                              standard * spread + parameter(call, "mean", i, standard.dtype()),
                              "a standard deviation is negative");
}

Expr integer(const Call& call, const RandomStream& stream, const Index& i, DType dtype) {
  const Expr low = parameter(call, call.has("low") ? "low" : "from", i, DType::I64);
  const std::string_view end = call.has("high") ? "high" : "to";
  // With no end, up to the last integer of an unbroken run that the dtype holds.
  const Expr last =
      call.has(end) ? parameter(call, end, i, DType::I64) - 1
      : isFloat(dtype)
          ? ir::indexValue(int64_t{1} << significantBits(dtype))
          : cast(identityOf(Op::Min, dtype == DType::U64 ? DType::I64 : dtype), DType::I64);
  const Expr span = cast(last, DType::U64) - cast(low, DType::U64) + 1;
  const Expr bits = stream.bits(i);
  return call.builder().check(low <= last, cast(bits - bits / span * span, DType::I64) + low,
                              "a range of random integers is empty");
}

Expr bernoulli(const Call& call, const RandomStream& stream, const Index& i, DType /*dtype*/) {
  const Expr p = parameter(call, call.has("p") ? "p" : "self", i, DType::F64);
  return call.builder().check((p >= 0) & (p <= 1), stream.uniform(i, DType::F64) < p,
                              "a probability must be between 0 and 1");
}

/// With replacement, by inverting the running total. Without, the winners of a race in which each
/// category's time is exponential at its own rate.
Tensor multinomial(const Call& call) {
  Builder& builder = call.builder();
  const int last = call.self().rank() - 1;
  const Tensor weights = map({call.self()}, [&](const Scalars& e) {
    const Expr weight = cast(e[0], DType::F64);
    return builder.check((weight >= 0) & math::isFinite(weight), weight,
                         "a probability is negative, infinite or NaN");
  });
  const Sym categories = weights.size(-1);
  const Sym count = call.size("num_samples");
  const bool replaces = call.flag("replacement") || count == 1;
  builder.require(lessEqual(replaces ? 1 : count, categories), "cannot draw {0} of {1} categories",
                  count, categories);
  const Tensor totals = scan(weights, last, DType::F64, constant(DType::F64, 0),
                             [&](const Index& i, const Expr& sum) { return sum + weights(i); });
  const auto total = [&](const Index& i) { return totals(with(i, last, categories - 1)); };
  const auto checked = [&](const Index& i, const Expr& value) {
    return builder.check(total(i) > 0, value, "the probabilities add up to 0");
  };
  const Shape shape = with(weights.shape, last, count);
  const RandomStream stream(builder, replaces ? shape : weights.shape);
  if (replaces) {
    return builder.compute(shape, [&](const Index& i) {
      const Expr mark = stream.open(i) * total(i);
      return checked(i, partitionPoint(categories - 1, [&](const Sym& k) {
                       return totals(with(i, last, k)) < mark;
                     }));
    });
  }
  const Tensor times = builder.compute(weights.shape, [&](const Index& i) {
    return checked(i, -log(stream.open(i)) / abs(weights(i)));
  });
  return argsortFirst(times, count);
}

/// Which elements stay. With `byChannel`, all those of a sample's channel stay or go together.
Tensor survivors(const Tensor& x, double p, bool byChannel) {
  if (!(p >= 0 && p <= 1)) throw Unsupported("a probability of {} is not between 0 and 1", p);
  Shape shape = x.shape;
  for (int d = 2; byChannel && d < x.rank(); ++d) shape[d] = 1;
  const RandomStream stream(*x.builder, shape);
  return x.builder->compute(shape,
                            [&](const Index& i) { return stream.uniform(i, DType::F32) >= p; });
}

Tensor scaledByMask(const Tensor& x, const Tensor& mask, double scale) {
  return pointwise({x, mask}, Promote::Common,
                   [&](const Scalars& e) { return e[0] * e[1] * scale; });
}

double inverseSurvival(double p) { return p == 1 ? 0 : 1 / (1 - p); }

Lowering dropout(bool byChannel, bool selfNormalizing) {
  return [=](const Call& call) {
    const Tensor x = call.self();
    const double p = call.real("p");
    if (!call.flag("train") || p == 0) return x;
    const Tensor mask = survivors(x, p, byChannel);
    if (!selfNormalizing || p == 1) return scaledByMask(x, mask, inverseSurvival(p));
    // A dropped element takes SELU's lower limit, and an affine map restores mean and variance.
    constexpr double kLimit = -1.7580993408473766;
    const double scale = 1 / std::sqrt((kLimit * kLimit * p + 1) * (1 - p));
    return pointwise({x, mask}, Promote::Common, [&](const Scalars& e) {
      return (e[0] * e[1] + (1 - e[1] - p) * kLimit) * scale;
    });
  };
}

void addDropout(OperatorTable& ops) {
  ops.add("dropout (input, p, train)", dropout(false, false));
  ops.add("feature_dropout (input, p, train)", dropout(true, false));
  ops.add("alpha_dropout (input, p, train)", dropout(false, true));
  ops.add("feature_alpha_dropout (input, p, train)", dropout(true, true));
  ops.add("native_dropout (input, p, train)", [](const Call& c) {
    const Tensor x = c.self();
    if (c.has("train") && !c.flag("train")) {
      return Results{clone(x), map({x}, [](const Scalars&) { return ir::condition(1); })};
    }
    const Tensor mask = survivors(x, c.real("p"), false);
    return Results{scaledByMask(x, mask, inverseSurvival(c.real("p"))), mask};
  });
  ops.add("native_dropout_backward (grad_output, mask, scale)", [](const Call& c) {
    return scaledByMask(convert(c.self(), floatType(c.self().dtype)), c.tensor("mask"),
                        c.real("scale"));
  });
}

void addFactories(OperatorTable& ops) {
  const auto add = [&](std::string_view pattern, const Lowering& lower) {
    ops.add(fmt::format(fmt::runtime(pattern), kTensorOptions,
                        "dtype=i64, layout=None, device=None, pin_memory=None"),
            lower);
  };
  for (const auto& [name, draw] :
       {std::pair<std::string, Draw>{"rand", uniform}, {"randn", normal}}) {
    add(name + " (size, {0})", drawing(draw));
    add(name + ".generator (size, generator, {0})", drawing(draw));
    add(name + "_like (self, {0}, memory_format=None)", drawing(draw));
  }
  for (const char* pattern :
       {"randint (high, size, {1})", "randint.generator (high, size, generator, {1})",
        "randint.low (low, high, size, {1})",
        "randint.low_generator (low, high, size, generator, {1})",
        "randint_like randint_like.Tensor (self, high, {0}, memory_format=None)",
        "randint_like.low_dtype (self, low, high, {0}, memory_format=None)"}) {
    add(pattern, drawing(integer));
  }
  add("normal.float_float (mean, std, size, generator=None, {0})", drawing(normal));
  const Lowering permutation = [](const Call& c) {
    const RandomStream stream(c.builder(), {c.size("n")});
    const Tensor keys =
        c.builder().compute({c.size("n")}, [&](const Index& i) { return stream.bits(i); });
    return convert(argsort(keys), c.traced().dtype);
  };
  add("randperm (n, {1})", permutation);
  add("randperm.generator (n, generator, {1})", permutation);
}

}  // namespace

RandomStream::RandomStream(Builder& builder, Shape shape) : shape_(std::move(shape)) {
  // No two streams are made while the graph has the same number of tensors.
  const Expr stream = word(builder.graph().tensors.size() * kGoldenStep);
  const Expr seed = cast(builder.seed(), DType::U64);
  Expr key = mix(mix(seed) + stream);
  for (const Sym& iteration : builder.iterations()) {
    key = mix(key + cast(indexValue(iteration + 1), DType::U64) * word(kGoldenStep));
  }
  key_ = builder.compute({}, [&](const Index&) { return key; });
}

Expr RandomStream::bits(const Index& index) const {
  return mix(key_({}) +
             cast(indexValue(flatten(index, shape_) + 1), DType::U64) * word(kGoldenStep));
}

Expr RandomStream::uniform(const Index& index, DType dtype) const {
  return fraction(bits(index), significantBits(dtype), mathType(dtype));
}

Expr RandomStream::open(const Index& index) const {
  return fraction(bits(index), 52, DType::F64) + 0x1p-53;
}

Expr RandomStream::normal(const Index& index, DType dtype) const {
  // Box and Muller's transform.
  const DType real = mathType(dtype);
  const Expr radius = sqrt(log(cast(open(index), real)) * -2);
  const Expr turn = fraction(mix(bits(index)), significantBits(real), real);
  return radius * cos(turn * (2 * std::numbers::pi));
}

Tensor droppedOut(const Tensor& x, double p) {
  return p == 0 ? x : scaledByMask(x, survivors(x, p, false), inverseSurvival(p));
}

void addRandomOperators(OperatorTable& ops) {
  // A seed in a tensor is read anew by each replay of a captured CUDA graph.
  ops.add("aotc::_seed (seed)", [](const Call& c) {
    const Tensor seed = c.tensor("seed");
    if (seed.dtype != DType::I64 || seed.rank() != 0) throw Unsupported("a seed is one int64");
    c.builder().setSeed(seed({}));
    return Results();
  });
  addFactories(ops);
  addDropout(ops);
  ops.add("uniform (self, from=0, to=1, generator=None)", drawing(uniform));
  ops.add({"normal_functional (self, mean=0, std=1, generator=None)",
           "normal.Tensor_float (mean, std=1, generator=None)",
           "normal.float_Tensor normal.Tensor_Tensor (mean, std, generator=None)"},
          drawing(normal));
  ops.add("normal_ (self, mean=0, std=1, generator=None)", overwriting(normal));
  ops.add({"random (self, generator=None)", "random.to (self, to, generator=None)",
           "random.from (self, from, to, generator=None)"},
          drawing(integer));
  ops.add({"bernoulli (self, generator=None)",
           "bernoulli.p bernoulli.Tensor (self, p, generator=None)"},
          drawing(bernoulli));
  ops.add("bernoulli_.float (self, p=0.5, generator=None)", overwriting(bernoulli));
  ops.add("multinomial (self, num_samples, replacement=False, generator=None)", multinomial);

  ops.add("exponential (self, lambd=1, generator=None)",
          drawing([](const Call& c, const RandomStream& stream, const Index& i, DType) {
            return -log(stream.open(i)) / c.real("lambd");
          }));
  ops.add("geometric (self, p, generator=None)",
          drawing([](const Call& c, const RandomStream& stream, const Index& i, DType) {
            return ceil(log(stream.open(i)) / math::log1p(-c.scalar("p", DType::F64)));
          }));
  ops.add("cauchy (self, median=0, sigma=1, generator=None)",
          drawing([](const Call& c, const RandomStream& stream, const Index& i, DType) {
            return math::tan((stream.open(i) - 0.5) * std::numbers::pi) * c.real("sigma") +
                   c.real("median");
          }));
  ops.add("log_normal (self, mean=1, std=2, generator=None)",
          drawing([](const Call& c, const RandomStream& stream, const Index& i, DType dtype) {
            return exp(normal(c, stream, i, dtype));
          }));
}

}  // namespace aotc::lowering
