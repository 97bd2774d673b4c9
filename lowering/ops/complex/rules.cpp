#include "lowering/ops/complex/rules.h"

#include <cmath>
#include <numbers>
#include <set>

#include "ir/parsing.h"
#include "lowering/ops/complex/parts.h"
#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/magnitudes.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

// The operators whose lowerings hold for complex numbers as they stand. The copying twin of a view
// goes with the view.

constexpr std::string_view kViews =
    "_unsafe_view alias as_strided atleast_1d atleast_2d atleast_3d broadcast_tensors broadcast_to "
    "chunk detach detach_ diagonal dsplit expand expand_as flatten hsplit lift_fresh "
    "linalg_diagonal mT meshgrid moveaxis movedim narrow numpy_T permute positive ravel "
    "requires_grad_ reshape reshape_as select slice split split_with_sizes squeeze swapaxes "
    "swapdims t tensor_split transpose unbind unflatten unfold unsafe_chunk unsafe_split "
    "unsafe_split_with_sizes unsqueeze view view_as vsplit";
constexpr std::string_view kCopies =
    "_chunk_cat _to_copy as_strided_scatter block_diag cartesian_prod cat channel_shuffle clone "
    "column_stack combinations concat concatenate constant_pad_nd contiguous copy diag diag_embed "
    "diagflat diagonal_scatter dstack fft_fftshift fft_ifftshift fill_diagonal_ flip fliplr flipud "
    "hstack im2col pad pad_sequence pixel_shuffle pixel_unshuffle reflection_pad1d "
    "reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d "
    "replication_pad2d replication_pad3d roll rot90 row_stack select_scatter slice_scatter stack "
    "tile to tril triu type_as vstack";
constexpr std::string_view kLookups =
    "_unsafe_index _unsafe_index_put _unsafe_masked_index _unsafe_masked_index_put_accumulate "
    "embedding gather index index_add index_copy index_fill index_put index_select masked_fill "
    "masked_scatter masked_select put scatter scatter_add take take_along_dim where";
constexpr std::string_view kFills =
    "arange empty empty_like empty_permuted empty_strided eye fft_fftfreq fft_rfftfreq fill full "
    "full_like linspace new_empty new_empty_strided new_full new_ones new_zeros ones ones_like "
    "scalar_tensor zero zeros zeros_like";
constexpr std::string_view kArithmetic =
    "add addcdiv addcmul alpha_dropout col2im cumsum cumulative_trapezoid diff div divide dropout "
    "feature_alpha_dropout feature_dropout gradient mean mul multiply nanmean nansum neg negative "
    "reciprocal rsub square sub subtract sum sum_to_size trace trapezoid trapz true_divide";
constexpr std::string_view kProducts =
    "_convolution _convolution_mode addbmm addmm addmv addr baddbmm bilinear bmm chain_matmul "
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution cross dot "
    "einsum ger inner kron linalg_cross linalg_matmul linalg_matrix_power linalg_multi_dot linear "
    "matmul matrix_power mm mv outer tensordot";
constexpr std::string_view kTests =
    "_assert_tensor_metadata all any argwhere count_nonzero eq isnan logical_and logical_not "
    "logical_or logical_xor ne nonzero nonzero_numpy nonzero_static not_equal result_type";

/// Those whose lowerings use parts.h.
constexpr std::string_view kOwn =
    "_conj _conj_copy _conj_physical _fft_c2c _fft_c2r _fft_r2c _neg_view _neg_view_copy chalf "
    "complex fft_fft fft_fft2 fft_fftn fft_hfft fft_hfft2 fft_hfftn fft_ifft fft_ifft2 fft_ifftn "
    "fft_ihfft fft_ihfft2 fft_ihfftn fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn "
    "imag istft polar stft view_as_complex view_as_complex_copy view_as_real view_as_real_copy";

using Names = std::set<std::string_view>;

Names namesIn(std::initializer_list<std::string_view> lists) {
  Names names;
  for (const std::string_view list : lists) {
    for (const std::string_view name : ir::split(list, ' ')) names.insert(name);
  }
  return names;
}

/// Such as "add"; empty outside ATen.
std::string_view packetOf(const Operator& op) {
  const std::string_view name = op.name;
  return name.starts_with("aten.") ? name.substr(0, name.rfind('.')).substr(std::size("aten")) : "";
}

bool holdsAsItStands(const Operator& op) {
  static const Names views = namesIn({kViews});
  static const Names all =
      namesIn({kViews, kCopies, kLookups, kFills, kArithmetic, kProducts, kTests});
  const std::string_view packet = packetOf(op);
  const bool copiesView = packet.ends_with("_copy") &&
                          views.contains(packet.substr(0, packet.size() - std::size("copy")));
  return (copiesView || all.contains(packet)) &&
         !ir::isAmong(op.name, {"aten.view.dtype", "aten.view_copy.dtype"});
}

/// Running products. Each round doubles the number of factors in an element.
Tensor runningProducts(const Tensor& x, int axis) {
  constexpr int kMostRounds = 40;
  Builder& builder = *x.builder;
  const Tensor products = clone(x);
  const auto reachOf = [](const Sym& round) {
    Sym power = 1;
    for (int n = 0; n < kMostRounds; ++n) power = power + less(n, round) * (int64_t{1} << n);
    return power;
  };
  const auto isShort = [&](const Sym& round) { return less(reachOf(round), x.shape.at(axis)); };
  repeatWhile(builder, isShort, [&](const Sym& round) {
    const Sym reach = builder.measure(builder.number(indexValue(reachOf(round))), 1, {.min = 1});
    builder.write(products, builder.compute(x.shape, [&](const Index& i) {
      const Expr earlier = products(with(i, axis, i[axis] - reach));
      return guarded(lessEqual(reach, i[axis]), earlier * products(i), products(i));
    }));
  });
  return products;
}

/// What takes the place of an operator's lowering, which it is given, if an operand is complex.
using Rule = std::function<Results(const Call&, const Lowering&)>;

class Rules {
 public:
  Rules() {
    addViews();
    addFunctions();
    addTests();
    addTotals();
  }

  const Rule* find(const Operator& op) const {
    const auto found = rules_.find(packetOf(op));
    return found == rules_.end() ? nullptr : &found->second;
  }

 private:
  void add(std::string_view names, const Rule& rule) {
    for (const std::string_view name : ir::split(names, ' ')) rules_.emplace(name, rule);
  }

  void addOfSelf(std::string_view names, const std::function<Tensor(const Tensor&)>& fn) {
    add(names, [=](const Call& c, const Lowering&) { return fn(c.self()); });
  }

  void addUnary(std::string_view names, const std::function<Complex(const Complex&)>& fn) {
    addOfSelf(names, [=](const Tensor& x) {
      return complexPointwise({x}, [&](const ComplexScalars& z) { return fn(z[0]); });
    });
  }

  void addToReal(std::string_view names, const std::function<Expr(const Complex&)>& fn) {
    addOfSelf(names, [=](const Tensor& x) {
      return realPointwise({x}, [&](const ComplexScalars& z) { return fn(z[0]); });
    });
  }

  /// The lowering's results, with another first argument.
  static Tensors loweredWith(const Tensor& self, const Call& call, const Lowering& lower) {
    Node node = call.node();
    node.aten().set(call.parameters().at(0).name, {self.value});
    const Call changed(call.builder(), node, call.parameters(), [&](Value value) {
      return value == self.value ? self : call.tensorOf({value});
    });
    return lower(changed).tensors;
  }

  void addViews() {
    addOfSelf("real", realPart);
    addOfSelf("conj", conjugated);
    addOfSelf("conj_physical", [](const Tensor& x) { return clone(conjugated(x)); });
    for (const std::string_view name : {"resolve_conj", "resolve_neg"})
      addOfSelf(name, [=](const Tensor& x) { return withSignOperator(name, x); });
    add("mH matrix_H adjoint vdot linalg_vecdot", [](const Call& c, const Lowering& lower) {
      return loweredWith(conjugated(c.self()), c, lower);
    });
  }

  void addFunctions() {
    addToReal("abs absolute", complex::abs);
    addToReal("angle", complex::angle);
    addUnary("sgn", complex::sgn);
    addUnary("sqrt", complex::sqrt);
    addUnary("rsqrt", [](const Complex& z) { return complex::reciprocal(complex::sqrt(z)); });
    addUnary("exp", complex::exp);
    addUnary("exp2 special_exp2",
             [](const Complex& z) { return complex::exp(z * std::numbers::ln2); });
    addUnary("expm1 special_expm1", complex::expm1);
    addUnary("log", complex::log);
    addUnary("log2", [](const Complex& z) { return complex::log(z) * std::numbers::log2e; });
    addUnary("log10", [](const Complex& z) { return complex::log(z) * std::numbers::log10e; });
    addUnary("log1p special_log1p", complex::log1p);
    const auto onePlusExp = [](const Complex& z) {
      const Complex power = complex::exp(z);
      return Complex{power.re + 1, power.im};
    };
    addUnary("sigmoid special_expit",
             [=](const Complex& z) { return complex::reciprocal(onePlusExp(-z)); });
    addUnary("silu", [=](const Complex& z) { return z / onePlusExp(-z); });
    addUnary("sin", complex::sin);
    addUnary("cos", complex::cos);
    addUnary("tan", complex::tan);
    addUnary("sinh", complex::sinh);
    addUnary("cosh", complex::cosh);
    addUnary("tanh", complex::tanh);
    addUnary("asin arcsin", complex::asin);
    addUnary("acos arccos", complex::acos);
    addUnary("atan arctan", complex::atan);
    addUnary("asinh arcsinh", complex::asinh);
    addUnary("acosh arccosh", complex::acosh);
    addUnary("atanh arctanh", complex::atanh);
    addUnary("sinc special_sinc", [](const Complex& z) {
      const Complex angle = z * std::numbers::pi;
      return complex::select(eq(z.re, 0) & eq(z.im, 0), Complex::of(constant(z.re.dtype(), 1)),
                             complex::sin(angle) / angle);
    });
    const auto power = [](const ComplexScalars& z) { return complex::pow(z[0], z[1]); };
    add("pow", [=](const Call& c, const Lowering&) {
      return complexPointwise({c.self(), c.tensor("exponent")}, power);
    });
    add("nan_to_num", [](const Call& c, const Lowering& lower) {
      return fromPairs(loweredWith(pairsOf(c.self()), c, lower).at(0));
    });
    add("lerp", [](const Call& c, const Lowering&) {
      const Tensors operands = {c.self(), c.tensor("end"), c.tensor("weight")};
      return complexPointwise(operands, [](const ComplexScalars& z) {
        const Complex& weight = z[2];
        const Expr isNearStart = weight.re * weight.re + weight.im * weight.im < 0.25;
        return complex::select(isNearStart, z[0], z[1]) +
               Complex{select(isNearStart, weight.re, weight.re - 1), weight.im} * (z[1] - z[0]);
      });
    });
  }

  void addTests() {
    addToReal("isinf", [](const Complex& z) { return math::isInf(z.re) | math::isInf(z.im); });
    addToReal("isfinite",
              [](const Complex& z) { return math::isFinite(z.re) & math::isFinite(z.im); });
    addToReal("isreal", [](const Complex& z) { return eq(z.im, 0); });
    add("isclose", [](const Call& c, const Lowering&) {
      return realPointwise({c.self(), c.tensor("other")}, [&](const ComplexScalars& z) {
        const DType real = z[0].re.dtype();
        const Expr error = complex::abs(z[0] - z[1]);
        const Expr allowed =
            c.scalar("atol", real) + abs(c.scalar("rtol", real) * complex::abs(z[1]));
        const Expr close = complex::eq(z[0], z[1]) | (math::isFinite(error) & (error <= allowed));
        const Expr areNan = ~complex::eq(z[0], z[0]) & ~complex::eq(z[1], z[1]);
        return c.flag("equal_nan") ? close | areNan : close;
      });
    });
  }

  /// Whether it takes the singular values of matrices, which do not follow from the magnitudes of
  /// their elements.
  static bool isSpectralNorm(const Call& call) {
    if (!call.has("ord")) return false;
    if (const auto* name = call.arg("ord").getIf<std::string>()) return *name != "fro";
    const size_t rank = (call.has("dim") ? call.sizes("dim") : call.self().shape).size();
    return rank == 2 && std::abs(call.real("ord")) == 2;
  }

  static Results ofMagnitudes(const Call& call, const Lowering& lower) {
    const Tensor x = convert(call.self(), call.dtypeOr(call.self().dtype));
    return loweredWith(magnitudes(x), call, lower);
  }

  static Tensor factorsOf(const Call& call) {
    return convert(convert(call.self(), call.traced().dtype), mathType(call.traced().dtype));
  }

  void addTotals() {
    add("linalg_vector_norm norm frobenius_norm", ofMagnitudes);
    add("linalg_norm linalg_matrix_norm", [](const Call& c, const Lowering& lower) {
      if (isSpectralNorm(c)) throw Unsupported("it takes singular values of complex matrices");
      return ofMagnitudes(c, lower);
    });
    add("dist", [](const Call& c, const Lowering&) {
      const Tensor gap = magnitudes(pointwise({c.self(), c.tensor("other")}, Promote::Common,
                                              [](const Scalars& x) { return x[0] - x[1]; }));
      return reshape(convert(vectorNorm(gap, Axes::from(gap, 0), c.real("p")), gap.dtype), {});
    });
    add("cumprod", [](const Call& c, const Lowering&) {
      const Tensor x = atLeast(factorsOf(c), 1);
      const Tensor products = runningProducts(x, x.axis(c.integer("dim")));
      return convert(reshape(products, c.self().shape), c.traced().dtype);
    });
    add("prod", [](const Call& c, const Lowering&) {
      const bool hasAxis = c.has("dim") && c.self().rank() > 0;
      const Tensor x =
          hasAxis ? moveDim(factorsOf(c), c.integer("dim"), -1) : flattened(factorsOf(c));
      const Tensor products = runningProducts(x, x.rank() - 1);
      const Tensor last = c.builder().compute(without(x.shape, x.rank() - 1), [&](const Index& i) {
        return guarded(less(0, x.size(-1)), products(concat(i, {x.size(-1) - 1})), 1);
      });
      const bool keeps = hasAxis && c.flag("keepdim");
      return convert(keeps ? unsqueeze(last, c.integer("dim")) : last, c.traced().dtype);
    });
    // The variances of the two parts add up.
    add("var var_mean std std_mean", [](const Call& c, const Lowering& lower) {
      const Tensors real = loweredWith(realPart(c.self()), c, lower);
      const Tensors imaginary = loweredWith(imaginaryPart(c.self()), c, lower);
      const bool isRoot = c.node().op().starts_with("aten.std");
      Tensors results = {pointwise({real[0], imaginary[0]}, Promote::Common, [&](const Scalars& x) {
        return isRoot ? math::hypot(x[0], x[1]) : x[0] + x[1];
      })};
      if (real.size() > 1) results.push_back(fromParts(real[1], imaginary[1]));
      return results;
    });
  }

  std::map<std::string_view, Rule> rules_;
};

const Rules& rules() {
  static const Rules all;
  return all;
}

bool isDraw(const Operator& op) {
  return ir::isAmong(packetOf(op), {"rand", "rand_like", "randn", "randn_like"});
}

/// The two parts are drawn apart, and those of a normal number share its variance.
Tensor drawn(const Operator& op, const Call& call) {
  const Tensor real = op.lower(call).tensors.at(0);
  const Tensor both = fromParts(real, op.lower(call).tensors.at(0));
  const double scale = packetOf(op).starts_with("randn") ? std::sqrt(0.5) : 1;
  return pointwise({both}, Promote::Common, [&](const Scalars& x) { return x[0] * scale; });
}

/// Declares a view of one tensor, and its copying twin.
void addView(OperatorTable& ops, std::string_view name,
             const std::function<Tensor(const Tensor&)>& view) {
  ops.add(fmt::format("{} (self)", name), [=](const Call& c) { return view(c.self()); });
  ops.add(fmt::format("{}_copy (self)", name),
          [=](const Call& c) { return clone(view(c.self())); });
}

}  // namespace

void addComplexOperators(OperatorTable& ops) {
  addView(ops, "view_as_real", viewAsReal);
  addView(ops, "view_as_complex", fromPairs);
  addView(ops, "_conj", conjugated);
  addView(ops, "_neg_view", [](const Tensor& x) { return withSignOperator("_neg_view", x); });
  ops.add("imag (self)", [](const Call& c) { return imaginaryPart(c.self()); });
  ops.add("_conj_physical (self)", [](const Call& c) { return clone(conjugated(c.self())); });
  ops.add("chalf (self, memory_format=None)",
          [](const Call& c) { return convert(c.self(), DType::F16); });
  ops.add("complex (real, imag)",
          [](const Call& c) { return fromParts(c.tensor("real"), c.tensor("imag")); });
  ops.add("polar (abs, angle)", [](const Call& c) {
    return complexPointwise({c.tensor("abs"), c.tensor("angle")}, [](const ComplexScalars& x) {
      return complex::polar(x[0].re, x[1].re);
    });
  });
}

bool hasComplexRule(const Operator& op) {
  return needsComplexRule(op) || isDraw(op) || holdsAsItStands(op) || rules().find(op) != nullptr;
}

bool needsComplexRule(const Operator& op) {
  static const Names own = namesIn({kOwn});
  return own.contains(packetOf(op));
}

Results lowerByComplexRule(const Operator& op, const Call& call, const ComplexUse& use) {
  if (use.givesComplex && isDraw(op)) return drawn(op, call);
  if (use.takesComplex && !use.givesComplex && ir::isAmong(packetOf(op), {"prod", "cumprod"}))
    throw Unsupported("it would drop the imaginary parts of its factors");
  const Rule* rule = rules().find(op);
  // A real tensor can have a negation pending too.
  const bool applies = use.takesComplex || op.name == "aten.resolve_neg.default";
  return rule != nullptr && applies ? (*rule)(call, op.lower) : op.lower(call);
}

}  // namespace aotc::lowering
