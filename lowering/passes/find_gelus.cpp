// Models write this GELU with their own order of operations. Multiplied out, each comes to the same
// polynomial in x and in tanh(sqrt(2 / pi) * (x + 0.044715 x^3)).
#include "lowering/passes/find_gelus.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "lowering/ops/activations.h"
#include "lowering/ops/builder.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

/// Coefficients, by the powers of x and of that tanh.
using Polynomial = std::map<std::pair<int, int>, double>;

constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr size_t kMostTerms = 4;

bool isNear(const Polynomial& a, const Polynomial& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && std::abs(x.second - y.second) <= 1e-5 * std::abs(y.second);
  });
}

Polynomial plainX() { return {{{1, 0}, 1}}; }
Polynomial wholeGelu() { return {{{1, 0}, 0.5}, {{1, 1}, 0.5}}; }

Polynomial sumOf(Polynomial a, const Polynomial& b) {
  for (const auto& [powers, coefficient] : b) a[powers] += coefficient;
  return a;
}

Polynomial productOf(const Polynomial& a, const Polynomial& b) {
  Polynomial all;
  for (const auto& [p, x] : a) {
    for (const auto& [q, y] : b) all[{p.first + q.first, p.second + q.second}] += x * y;
  }
  return all;
}

struct Formula {
  /// The tensor whose element is x. Unset for a constant.
  Value source;
  Polynomial terms;
};

class GeluFinder {
 public:
  explicit GeluFinder(Graph& graph) : graph_(graph), flow_(graph), builder_(graph) {}

  void run() {
    for (const Node& node : graph_.body.nodes) {
      std::optional<Formula> found;
      if (isElementwise(node)) found = formulaOf(bodyOf(node), graph_[node.results[0]].shape, 0);
      if (found && isNear(found->terms, wholeGelu())) {
        if (replace(node, found->source)) continue;
      } else if (found && found->terms != plainX()) {
        formulas_.emplace(node.results[0], *found);
      }
      builder_.append(node);
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  std::optional<Formula> formulaOf(const Expr& x, const Shape& shape, int depth) const {
    constexpr int kDeepest = 10;
    if (depth > kDeepest || (x.dtype() != DType::F32 && !isHalf(x.dtype()))) return std::nullopt;
    if (x->op == Op::Constant) return Formula{{}, {{{0, 0}, x->real}}};
    if (x->op == Op::Load) {
      if (graph_[x->source].shape != shape || x->indices != indexOver(shape)) return std::nullopt;
      const auto known = formulas_.find(x->source);
      return known != formulas_.end() ? known->second : Formula{x->source, plainX()};
    }
    if (x->operands.empty()) return std::nullopt;
    const std::optional<Formula> a = formulaOf(x->operands[0], shape, depth + 1);
    if (!a || x->op == Op::Cast) return a;
    if (x->op == Op::Tanh && isNear(a->terms, {{{1, 0}, kSlope}, {{3, 0}, kSlope * 0.044715}}))
      return Formula{a->source, {{{0, 1}, 1}}};
    if (x->op == Op::Div && a->terms == plainX() && x == gelu(x->operands[0], true))
      return Formula{a->source, wholeGelu()};
    if (x->op != Op::Add && x->op != Op::Mul) return std::nullopt;
    const std::optional<Formula> b = formulaOf(x->operands[1], shape, depth + 1);
    if (!b || (a->source != b->source && std::min(a->source, b->source) != Value{})) return {};
    Polynomial terms = x->op == Op::Add ? sumOf(a->terms, b->terms) : productOf(a->terms, b->terms);
    const auto isHigh = [](const auto& term) {
      return term.first.first > 3 || term.first.second > 1;
    };
    if (terms.size() > kMostTerms || std::ranges::any_of(terms, isHigh)) return std::nullopt;
    return Formula{std::max(a->source, b->source), std::move(terms)};
  }

  /// Whether it is the result of a matmul in half precision, perhaps with a bias and rounded.
  bool isHalfLayer(Value tensor, int steps) const {
    const Node* producer = flow_.producerOf(tensor);
    if (producer == nullptr) return false;
    if (const auto* product = producer->getIf<prim::Product>())
      return !product->window && !product->rhs.quantization && isHalf(product->rhs.dtype);
    return steps > 0 && isElementwise(*producer) &&
           std::ranges::any_of(operandsOf(*producer),
                               [&](Value x) { return isHalfLayer(x, steps - 1); });
  }

  /// False, with nothing done, if no library would take it.
  bool replace(const Node& node, Value source) {
    const Tensor result = builder_.tensor(node.results[0]);
    Expr x = loadOf(graph_, source, indexOver(result.shape));
    while (const Node* view = flow_.producerOf(x->source)) {
      if (!view->is<prim::Compute>() || bodyOf(*view)->op != Op::Load) break;
      x = at(bodyOf(*view), graph_[x->source].shape, x->indices);
    }
    const Tensor sums = builder_.tensor(x->source);
    if (sums.numel() != result.numel() || !isHalfLayer(sums.value, 2)) return false;
    const auto activated = [&](const Index& i) {
      return cast(gelu(cast(sums(i), DType::F32), true), result.dtype);
    };
    builder_.setLocation(node.location);
    const Expr body = sums.value == source ? activated(x->indices)
                                           : builder_.compute(sums.shape, activated)(x->indices);
    builder_.append(computeNode(result.value, body, node.location));
    return true;
  }

  Graph& graph_;
  Dataflow flow_;
  Builder builder_;
  std::map<Value, Formula> formulas_;
};

}  // namespace

void findGelus(Graph& graph, const Backend& backend) {
  if (!backend.limits().takesAnyEpilogue) GeluFinder(graph).run();
}

}  // namespace aotc::lowering
