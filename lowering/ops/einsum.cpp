#include "lowering/ops/einsum.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

using Labels = std::vector<int>;

bool has(const Labels& labels, int label) {
  return std::ranges::find(labels, label) != labels.end();
}

/// A factor of an Einstein sum, with a label for each dimension.
struct Factor {
  Tensor tensor;
  Labels labels;
};

class EinsteinSum {
 public:
  EinsteinSum(std::vector<Factor> factors, Labels result)
      : builder_(*factors.at(0).tensor.builder),
        factors_(std::move(factors)),
        result_(std::move(result)) {
    for (const auto& [tensor, labels] : factors_) {
      for (size_t d = 0; d < labels.size(); ++d) {
        Sym& size = sizes_.try_emplace(labels[d], 1).first->second;
        size = broadcastShapes(builder_, {{size}, {tensor.shape.at(d)}})[0];
      }
    }
    // Takes diagonals, and drops the dimensions that broadcast.
    for (Factor& factor : factors_) {
      Labels distinct;
      for (size_t d = 0; d < factor.labels.size(); ++d) {
        const int label = factor.labels[d];
        if (factor.tensor.shape[d] != 1 && !has(distinct, label)) distinct.push_back(label);
      }
      factor = {arranged(factor, separately(distinct)), distinct};
    }
  }

  /// Takes the factors two at a time: those that `path` names by position, or else the first two.
  /// The sum is widened, unless it only rearranges one factor; then it is a view.
  Tensor evaluate(const std::vector<int64_t>& path = {}) {
    for (size_t step = 0; factors_.size() > 1; step += 2) {
      const int64_t first = path.empty() ? 0 : std::min(path.at(step), path.at(step + 1));
      const int64_t second = path.empty() ? 1 : std::max(path[step], path[step + 1]);
      const Factor b = take(second);
      const Factor a = take(first);
      const Labels later = needed();
      const Factor product =
          multiply(summed(a, concat(later, b.labels)), summed(b, concat(later, a.labels)), later);
      factors_.insert(path.empty() ? factors_.begin() : factors_.end(), product);
    }
    return arranged(summed(factors_[0], result_), separately(result_));
  }

 private:
  static std::vector<Labels> separately(const Labels& labels) {
    std::vector<Labels> groups;
    for (const int label : labels) groups.push_back({label});
    return groups;
  }

  Shape sizesOf(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  Factor take(int64_t position) {
    Factor factor = factors_.at(position);
    factors_.erase(factors_.begin() + position);
    return factor;
  }

  Labels needed() const {
    Labels labels = result_;
    for (const Factor& factor : factors_) labels = concat(labels, factor.labels);
    return labels;
  }

  /// A view with one dimension for each group of labels.
  Tensor arranged(const Factor& factor, const std::vector<Labels>& groups) const {
    Shape shape;
    for (const Labels& group : groups) shape.push_back(product(sizesOf(group)));
    return builder_.view(factor.tensor, shape, [&](const Index& i) {
      std::map<int, Sym> at;
      for (size_t g = 0; g < groups.size(); ++g) {
        const Index parts = unflatten(i[g], sizesOf(groups[g]));
        for (size_t d = 0; d < parts.size(); ++d) at[groups[g][d]] = parts[d];
      }
      Index source;
      for (size_t d = 0; d < factor.labels.size(); ++d) {
        source.push_back(factor.tensor.shape[d] == 1 ? 0 : at[factor.labels[d]]);
      }
      return source;
    });
  }

  /// Sums over the labels that are not among `kept`.
  static Factor summed(const Factor& factor, const Labels& kept) {
    std::vector<int64_t> dims;
    Labels labels;
    for (size_t d = 0; d < factor.labels.size(); ++d) {
      has(kept, factor.labels[d]) ? labels.push_back(factor.labels[d])
                                  : dims.push_back(static_cast<int64_t>(d));
    }
    if (dims.empty()) return factor;
    const Axes axes(factor.tensor, dims);
    const auto element = [&](const Index& i) { return widen(factor.tensor(i)); };
    return {axes.finish(axes.reduce(Op::Add, element), false), labels};
  }

  Factor multiply(const Factor& a, const Factor& b, const Labels& kept) const {
    Labels batch;
    Labels rows;
    Labels depth;
    Labels columns;
    for (const int label : a.labels) {
      (!has(b.labels, label) ? rows : has(kept, label) ? batch : depth).push_back(label);
    }
    std::ranges::copy_if(b.labels, std::back_inserter(columns),
                         [&](int label) { return !has(a.labels, label); });
    const Labels labels = concat(concat(batch, rows), columns);
    if (depth.empty()) {
      const auto times = [](const Scalars& x) {
        return x[0].dtype() == DType::Bool ? x[0] & x[1] : widen(x[0]) * widen(x[1]);
      };
      return {map({arranged(a, separately(labels)), arranged(b, separately(labels))}, times),
              labels};
    }
    const Tensor product = multiplyRows(arranged(a, concat(separately(batch), {rows, depth})),
                                        arranged(b, concat(separately(batch), {depth, columns})));
    return {reshape(product, sizesOf(labels)), labels};
  }

  Builder& builder_;
  std::vector<Factor> factors_;
  Labels result_;
  std::map<int, Sym> sizes_;
};

Labels counting(int first, int count) {
  Labels labels(std::max(count, 0));
  std::iota(labels.begin(), labels.end(), first);
  return labels;
}

/// Letters label themselves. The dimensions of an ellipsis are negative, and end at -1.
Labels parseLabels(std::string_view term, int hidden) {
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i).starts_with("...")) {
      labels = concat(labels, counting(-hidden, hidden));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      throw Unsupported("'{}' is not a list of subscripts", term);
    }
  }
  return labels;
}

Tensor einsum(const Call& call) {
  std::string equation = call.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  const Tensors operands = call.tensors("tensors");
  const DType dtype = resultType(operands);
  std::vector<Factor> factors;
  std::map<int, int> uses;
  int mostHidden = 0;
  for (const Tensor& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int hidden = operand.rank() - static_cast<int>(parseLabels(term, 0).size());
    factors.push_back({convert(operand, dtype), parseLabels(term, hidden)});
    if (factors.back().labels.size() != operand.shape.size()) {
      throw Unsupported("'{}' does not suit a tensor of rank {}", term, operand.rank());
    }
    mostHidden = std::max(mostHidden, hidden);
    for (const int label : factors.back().labels) ++uses[label];
  }
  Labels result;
  if (arrow != std::string::npos) {
    result = parseLabels(std::string_view(equation).substr(arrow + 2), mostHidden);
  } else {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) result.push_back(label);
    }
  }
  const std::vector<int64_t> path =
      call.has("path") ? call.integers("path") : std::vector<int64_t>();
  return convert(EinsteinSum(factors, result).evaluate(path), call.traced().dtype);
}

Tensor bilinear(const Call& call) {
  const Tensor x = call.self();
  const Labels batch = counting(3, x.rank() - 1);
  const Tensor product = EinsteinSum({{x, concat(batch, {1})},
                                      {call.tensor("weight"), {0, 1, 2}},
                                      {call.tensor("input2"), concat(batch, {2})}},
                                     concat(batch, {0}))
                             .evaluate();
  if (!call.has("bias")) return convert(product, x.dtype);
  return map({product, call.tensor("bias")},
             [&](const Scalars& e) { return cast(e[0] + widen(e[1]), x.dtype); });
}

Tensor trilinear(const Call& call) {
  const int rank = call.self().rank() + static_cast<int>(call.integers("expand1").size());
  const auto except = [&](const std::string& name) {
    Labels labels = counting(0, rank);
    for (const int64_t dim : call.integers(name)) std::erase(labels, dim < 0 ? dim + rank : dim);
    return labels;
  };
  std::vector<Factor> factors;
  for (const std::string n : {"1", "2", "3"}) {
    factors.push_back({call.tensor("i" + n), except("expand" + n)});
  }
  return convert(EinsteinSum(factors, except("sumdim")).evaluate(), call.self().dtype);
}

}  // namespace

Tensor tensordot(const Tensor& a, const Tensor& b, const std::vector<int64_t>& dimsOfA,
                 const std::vector<int64_t>& dimsOfB) {
  const Labels left = counting(0, a.rank());
  Labels right = counting(a.rank(), b.rank());
  Labels result = concat(left, right);
  for (size_t n = 0; n < dimsOfA.size(); ++n) {
    int& label = right.at(b.axis(dimsOfB.at(n)));
    std::erase(result, label);
    label = a.axis(dimsOfA[n]);
    std::erase(result, label);
  }
  return convert(EinsteinSum({{a, left}, {b, right}}, result).evaluate(), a.dtype);
}

void addEinsumOperators(OperatorTable& ops) {
  ops.add("einsum (equation, tensors, path=None)", einsum);
  ops.add("tensordot (self, other, dims_self, dims_other)", [](const Call& c) {
    return tensordot(c.self(), c.tensor("other"), c.integers("dims_self"),
                     c.integers("dims_other"));
  });
  ops.add("bilinear (input1, input2, weight, bias=None)", bilinear);
  ops.add("_trilinear (i1, i2, i3, expand1, expand2, expand3, sumdim, unroll_dim=1)", trilinear);
}

}  // namespace aotc::lowering
