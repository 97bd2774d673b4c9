// Each layer gets operands that state their codes, and which are also right as floats. So a backend
// reads the codes where it has a kernel for them, and no other pass need know.
#include <algorithm>
#include <map>
#include <set>

#include "lowering/epilogue.h"
#include "lowering/inlining.h"
#include "lowering/passes/passes.h"
#include "lowering/quantize/plan.h"
#include "lowering/quantize/rows.h"
#include "lowering/quantize/weights.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;
using Input = LayerPlan::Input;
using Row = Calibration::Row;

class Quantizer {
 public:
  Quantizer(Graph& graph, const Options& options)
      : graph_(graph),
        options_(options),
        flow_(graph),
        builder_(graph),
        plans_(planLayers(flow_, options)) {}

  void run() {
    std::map<size_t, const LayerPlan*> products;
    for (const LayerPlan& plan : plans_) {
      if (plan.layer.kind != Layer::Kind::Table) products[plan.layer.position] = &plan;
    }
    const std::map<Value, const LayerPlan*> shared = findSharedInputs(products);
    for (const Node& original : graph_.body.nodes) {
      builder_.setOrigin(original.location, original.origins);
      Node node = original;
      if (const auto found = products.find(flow_.positionOf(original)); found != products.end()) {
        quantizeProduct(node, *found->second);
        continue;
      }
      replaceOperands(node, [&](Value x) { return restored_.contains(x) ? restored_.at(x) : x; });
      builder_.append(node);
      for (const Value result : node.results) {
        if (shared.contains(result)) restore(result, *shared.at(result));
      }
    }
    // The tables come last, since one may be a linear layer's weights too.
    std::map<Value, Expr> tables;
    for (const LayerPlan& plan : plans_) {
      if (plan.layer.kind == Layer::Kind::Table) tables[plan.layer.tensor] = quantizeTable(plan);
    }
    graph_.body.nodes = builder_.takeNodes();
    if (tables.empty()) return;
    std::vector<Value> parts;
    for (const auto& [table, element] : tables) parts = concat(parts, *element->sources);
    hoist(graph_, parts);
    const std::vector<bool> constant = findConstants(graph_);
    for (Node& node : graph_.body.nodes) {
      if (node.results.size() == 1 && constant[node.results[0].id]) continue;
      inlineInto(graph_, node,
                 [&](Value x) { return tables.contains(x) ? &tables.at(x) : nullptr; });
    }
  }

 private:
  bool compares() const {
    return options_.calibration && options_.calibration->purpose == Calibration::Purpose::Compare;
  }

  Tensor graphInput(std::string_view name) {
    const auto found = std::ranges::find(graph_.inputs, name, &ir::Input::name);
    return builder_.tensor(graph_.body.parameters.at(found - graph_.inputs.begin()));
  }

  Expr isSwitchedOn(const LayerPlan& plan) {
    const auto& layers = options_.calibration->layers;
    const auto found = layers.find(plan.layer.key);
    if (found == layers.end()) return constant(Bool, 0);
    return graphInput(Calibration::kSwitchesName)({std::distance(layers.begin(), found)});
  }

  static int64_t startOf(const LayerPlan& plan, Row row, const Sym& channels) {
    return plan.offset + static_cast<int>(row) * channels.hint();
  }

  /// As a tensor of its own, so that layers of one shape share their kernels.
  Tensor rowOf(const LayerPlan& plan, Row row, const Sym& channels) {
    const Tensor table = graphInput(Calibration::kTableName);
    const int64_t start = startOf(plan, row, channels);
    return builder_.stored({channels}, {0}, [&](const Index& i) { return table({start + i[0]}); });
  }

  /// The results of convolutions that a further one reads as codes. Whatever else reads one, such
  /// as a residual or a pool, takes those too, so that it is never stored as floats.
  std::map<Value, const LayerPlan*> findSharedInputs(
      const std::map<size_t, const LayerPlan*>& products) const {
    std::map<Value, const LayerPlan*> shared;
    if (compares()) return shared;
    std::set<Value> convolved;
    std::set<Value> neededWhole(graph_.body.results.begin(), graph_.body.results.end());
    for (const Node& node : graph_.body.nodes) {
      const std::vector<Value> operands = operandsOf(node);
      const auto plan = products.find(flow_.positionOf(node));
      const auto* product = node.getIf<prim::Product>();
      if (plan != products.end() && product->window && plan->second->input == Input::Fixed) {
        const Value input = product->lhs.element->source;
        if (convolved.contains(input)) shared.emplace(input, plan->second);
        convolved.insert(node.results[0]);
      } else if (!node.is<prim::Compute>() || !isFloat(graph_[node.results[0]].dtype)) {
        // A comparison or an index could come out wholly different.
        neededWhole.insert(operands.begin(), operands.end());
      } else if (std::ranges::any_of(operands, [&](Value x) { return convolved.contains(x); })) {
        convolved.insert(node.results[0]);
      }
    }
    for (const Value tensor : neededWhole) {
      shared.erase(tensor);
      for (const Expr& load : findAll(flow_.throughViews(tensor), Op::Load))
        shared.erase(load->source);
    }
    return shared;
  }

  void restore(Value tensor, const LayerPlan& plan) {
    const Codes codes(builder_, roundInput(builder_.tensor(tensor), 1, plan));
    const Tensor steps = rowOf(plan, Row::Step, graph_[tensor].shape[1]);
    restored_[tensor] = builder_
                            .compute(codes.tensor().shape,
                                     [&](const Index& i) { return codes.value(i) * steps({i[1]}); })
                            .value;
  }

  /// The steps are left out, and go into the weights.
  Quantization roundInput(const Tensor& x, int axis, const LayerPlan& plan) {
    const Shape block = with(Shape(x.rank()), axis, 1);
    const auto perChannel = [&](Row row, const std::function<Expr(const Expr&)>& change) {
      const Tensor given = rowOf(plan, row, x.size(axis));
      return builder_.stored(blocksOf(x.shape, block), rowMajor(x.rank()),
                             [&](const Index& i) { return change(given({i[axis]})); });
    };
    const Tensor zeros = perChannel(Row::Zero, [](const Expr& zero) { return zero; });
    const Tensor factors = perChannel(Row::Step, [](const Expr& step) { return 1 / step; });
    // With a half more, the cast rounds to the nearest.
    const Tensor shifts = perChannel(Row::Zero, [](const Expr& zero) { return zero + 0.5; });
    const Tensor codes = builder_.compute(x.shape, [&](const Index& i) {
      return cast(clamp(x(i) * factors.broadcast(i) + shifts.broadcast(i), 0, 255), U8);
    });
    // After a ReLU all are 0, and then cost no work.
    const auto own = std::span(options_.calibration->table)
                         .subspan(startOf(plan, Row::Zero, x.size(axis)), x.size(axis).hint());
    const bool hasZeros = std::ranges::any_of(own, [](float zero) { return zero != 0; });
    return {.codes = codes.value, .zeros = hasZeros ? zeros.value : Value{}, .block = block};
  }

  /// Makes the operand load `tensor`, which has the shape of the one that it loads now.
  static void redirect(prim::Product::Operand& operand, const Tensor& tensor) {
    operand = {.element = tensor(operand.element->indices)};
  }

  void state(prim::Product::Operand& operand, const Quantization& quantization) {
    const Codes codes(builder_, quantization);
    redirect(operand, builder_.compute(codes.tensor().shape,
                                       [&](const Index& i) { return codes.value(i); }));
    operand.quantization = quantization;
  }

  void quantizeProduct(Node node, const LayerPlan& plan) {
    const Tensor result = builder_.tensor(node.results[0]);
    std::optional<Tensor> exact;
    if (compares()) exact = builder_.emit(node.prim, result.dtype, result.shape);
    auto& product = node.as<prim::Product>();
    const prim::Product::Operand lhs = product.lhs;
    if (plan.bits != 0) roundOperands(product, plan);
    if (plan.input == Input::ByRow) {
      state(product.lhs, roundRows(builder_.tensor(product.lhs.element->source), plan.isFloat8));
      product.lhs.isRounded = lhs.isRounded;
      if (options_.calibration && options_.calibration->imitated) product.lhs.quantization.reset();
    }
    // Only the dtype that a kernel reads the weights in tells a GPU to use its tensor cores.
    if (plan.input == Input::Float || plan.input == Input::ByRow)
      product.lhs.dtype = product.rhs.dtype = lhs.dtype;
    if (plan.input == Input::Dynamic) product.lhs.quantization.emplace(Quantization{});
    if (!exact) return builder_.append(std::move(node));
    const Tensor rounded = builder_.emit(node.prim, result.dtype, result.shape);
    const Index i = indexOver(result.shape);
    builder_.append(computeNode(result.value, select(isSwitchedOn(plan), rounded(i), (*exact)(i)),
                                node.location));
  }

  Weights weightsOf(const LayerPlan& plan) {
    const Tensor tensor = builder_.tensor(plan.layer.tensor);
    return {&builder_, tensor.shape, [=](const Index& i) { return cast(tensor(i), F32); },
            plan.layer.weight};
  }

  void roundOperands(prim::Product& product, const LayerPlan& plan) {
    const Tensor input = builder_.tensor(product.lhs.element->source);
    const int axis = channelAxisOf(product);
    const Index sums = indexOver(sliceOf(product.extents, 0, product.rank));
    Weights weights = weightsOf(plan);
    const auto change = [&](const std::function<Expr(const Expr&, const Index&)>& changed) {
      weights.element = [=, old = weights.element](const Index& i) { return changed(old(i), i); };
    };

    // These come before the product's own.
    std::vector<Expr> epilogues;

    std::optional<Tensor> means;
    if (plan.isCentred) {
      means = meansOfRows(weights);
      change([&](const Expr& w, const Index& i) { return w - (*means)({i[0]}); });
      const Tensor common = builder_.compute(with(input.shape, axis, 1), [&](const Index& i) {
        return reduce(Op::Add, {input.size(axis)},
                      [&](const Index& k) { return input(with(i, axis, k[0])) * (*means)(k); });
      });
      epilogues.push_back(adding(product, common.broadcast(sums)));
    }
    const Weights exact = weights;

    // What the input is multiplied by, and the weights divided by.
    std::optional<Tensor> factors;
    if (plan.input == Input::Fixed) {
      factors = inverseSteps(plan, input, axis);
      state(product.lhs, roundInput(input, axis, plan));
    } else if (plan.isBalanced || plan.isSmoothed) {
      factors = plan.isBalanced ? balancingFactors(weights, plan) : inverseSteps(plan, input, axis);
      // A GPU rounds the input to that after it is multiplied, and must not overflow.
      if (product.lhs.dtype == F16 || !plan.isBalanced) factors = relativeToGreatest(*factors);
      redirect(product.lhs, builder_.compute(input.shape, [&](const Index& i) {
        return input(i) * (*factors)({i[axis]});
      }));
    }
    const auto factorAt = [&](const Index& i) {
      return factors ? (*factors)({channelOf(product, weights.shape, i)}) : constant(F32, 1);
    };
    change([&](const Expr& w, const Index& i) { return w / factorAt(i); });

    const int depth = product.window ? 1 : 0;
    const bool hasPairs =
        (plan.input == Input::Dynamic || plan.input == Input::Fixed) && weights.shape[depth] != 1;
    const Rounded rounded =
        plan.bits < 8   ? roundToBlocks(weights, plan.bits, costsOfErrors(factors.value(), plan))
        : plan.isFloat8 ? Rounded{roundToFloat8(weights)}
                        : Rounded{roundToBytes(weights, 1 - depth,
                                               hasPairs ? std::optional(depth) : std::nullopt)};
    state(product.rhs, rounded.quantization);
    const auto columnScale = [&](const Sym& column) {
      return rounded.columnScales ? (*rounded.columnScales)({column}) : constant(F32, 1);
    };
    if (rounded.columnScales)
      epilogues.insert(epilogues.begin(), accumulator(F32) * columnScale(sums[product.columns]));
    const Codes codes(builder_, rounded.quantization);
    const auto restored = [&](const Index& i) {
      return codes.value(i) * columnScale(i[1 - depth]) * factorAt(i);
    };
    if (plan.offset >= 0 && options_.scheme != Scheme::Int8Weights && !plan.isFloat8) {
      const Tensor lost = meanLoss(product, exact, restored, plan);
      epilogues.push_back(adding(product, lost({sums[product.columns]})));
    }
    product.epilogues = concat(epilogues, product.epilogues);
    if (product.window || plan.bits < 8 || plan.isFloat8) return;
    tieTable(plan,
             [&](const Index& i) { return means ? restored(i) + (*means)({i[0]}) : restored(i); });
  }

  Tensor inverseSteps(const LayerPlan& plan, const Tensor& input, int axis) {
    const Tensor steps = rowOf(plan, Row::Step, input.size(axis));
    return builder_.compute(steps.shape, [&](const Index& i) { return 1 / steps(i); });
  }

  Tensor balancingFactors(const Weights& weights, const LayerPlan& plan) {
    const Tensor sizes = sizesOfRows(weights);
    if (plan.offset < 0) return sizes;
    const Tensor importance = rowOf(plan, Row::Importance, sizes.size(0));
    return builder_.compute(sizes.shape,
                            [&](const Index& i) { return sqrt(sizes(i) / sqrt(importance(i))); });
  }

  Tensor relativeToGreatest(const Tensor& x) {
    return builder_.compute(x.shape,
                            [&](const Index& i) { return x(i) / reduce(Op::Max, x.shape, x); });
  }

  /// For each row of balanced weights, if calibration says.
  std::optional<Tensor> costsOfErrors(const Tensor& factors, const LayerPlan& plan) {
    if (plan.offset < 0) return std::nullopt;
    const Tensor importance = rowOf(plan, Row::Importance, factors.size(0));
    return builder_.stored(factors.shape, {0},
                           [&](const Index& i) { return importance(i) * factors(i) * factors(i); });
  }

  /// What rounding the weights takes from each column's sums on average. Unlike the rest of its
  /// error, that would pass through every pool undiminished.
  Tensor meanLoss(const prim::Product& product, const Weights& exact, const ElementFn& rounded,
                  const LayerPlan& plan) {
    const int columns = product.window ? 0 : 1;
    const Tensor means =
        rowOf(plan, Row::Mean, graph_[product.lhs.element->source].shape[channelAxisOf(product)]);
    return builder_.compute({exact.shape[columns]}, [&](const Index& i) {
      return reduce(Op::Add, with(exact.shape, columns, 1), [&](const Index& k) {
        const Index own = with(k, columns, i[0]);
        return (exact.element(own) - rounded(own)) * means({channelOf(product, exact.shape, own)});
      });
    });
  }

  /// Notes how to read a table from the codes of a layer that has it for its weights.
  void tieTable(const LayerPlan& plan, const ElementFn& weight) {
    const Expr viewed = withoutWidening(flow_.throughViews(plan.layer.tensor));
    const Index own = indexOver(graph_[plan.layer.tensor].shape);
    if (viewed->op != Op::Load || viewed->indices != Index{own[1], own[0]}) return;
    const Shape shape = graph_[viewed->source].shape;
    if (shape != Shape{extentOf(own[1]), extentOf(own[0])}) return;
    const Index i = indexOver(shape);
    tied_.emplace(viewed->source, weight({i[1], i[0]}));
  }

  /// Returns its element.
  Expr quantizeTable(const LayerPlan& plan) {
    builder_.setLocation(plan.layer.location);
    const Tensor table = builder_.tensor(plan.layer.tensor);
    const Index i = indexOver(table.shape);
    if (!tied_.contains(table.value))
      tied_[table.value] = Codes(builder_, roundToBytes(weightsOf(plan), 0, {})).value(i);
    const Expr rounded = cast(tied_.at(table.value), table.dtype);
    return compares() ? select(isSwitchedOn(plan), rounded, table(i)) : rounded;
  }

  Graph& graph_;
  const Options& options_;
  Dataflow flow_;
  Builder builder_;
  std::vector<LayerPlan> plans_;
  /// For each of `findSharedInputs`, what its codes stand for.
  std::map<Value, Value> restored_;
  /// The element of each table, from codes.
  std::map<Value, Expr> tied_;
};

}  // namespace

void quantize(Graph& graph, const Options& options) {
  const bool observes =
      options.calibration && options.calibration->purpose == Calibration::Purpose::Observe;
  if (options.scheme != Scheme::None && !observes) Quantizer(graph, options).run();
}

}  // namespace aotc::lowering
