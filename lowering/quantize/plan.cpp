#include "lowering/quantize/plan.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "lowering/backend.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"
#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

Device roundingDeviceOf(const Options& options) {
  return options.calibration ? options.calibration->imitated.value_or(options.device)
                             : options.device;
}

class Planner {
 public:
  Planner(const Dataflow& flow, const Options& options)
      : flow_(flow),
        graph_(flow.graph()),
        options_(options),
        backend_(backendFor(roundingDeviceOf(options))),
        layers_(findLayers(flow)) {}

  std::vector<LayerPlan> run() const {
    const std::vector<bool> isOutput = findOutputLayers();
    const std::set<std::string> wider = findSensitiveLayers(isOutput);
    std::vector<LayerPlan> plans;
    for (const Layer& layer : layers_) {
      const Calibration::Layer known = calibrationOf(layer);
      if (known.staysFloat || isKept(graph_, layer.location, options_)) continue;
      LayerPlan plan{.layer = layer, .offset = known.offset};
      const bool isCovered = layer.kind == Layer::Kind::Table
                                 ? layer.isParameter && isFloat(graph_[layer.tensor].dtype)
                                 : planProduct(plan, known.hasFixedSteps);
      if (!isCovered) continue;
      if (layer.kind == Layer::Kind::Linear && plan.bits != 0)
        refine(plan, isOutput[layer.position], wider.contains(layer.key));
      plans.push_back(std::move(plan));
    }
    return plans;
  }

 private:
  Calibration::Layer calibrationOf(const Layer& layer) const {
    if (!options_.calibration) return {};
    const auto found = options_.calibration->layers.find(layer.key);
    return found != options_.calibration->layers.end() ? found->second : Calibration::Layer();
  }

  /// Whether there is a kernel for these weights and an input of bytes.
  bool meetsBytes(const prim::Product::Quantization& own) const {
    if (own.block[0] == 0) return !isFloat(graph_[own.codes].dtype);
    return own.bits < 8 && mod(own.block[0], BitPlanes::kCodes) == 0;
  }

  /// Whether these weights are in the format that the option would have given them.
  bool followsScheme(const prim::Product::Quantization& own) const {
    const DType wanted = options_.scheme == Scheme::Float8 ? DType::F16 : DType::I8;
    return graph_[own.codes].dtype == wanted && own.bits == 8 && own.block[0] == 0 &&
           own.zeros == Value{};
  }

  bool isAlsoATable(const Layer& layer) const {
    return std::ranges::any_of(layers_, [&](const Layer& other) {
      return other.kind == Layer::Kind::Table && other.weight == layer.weight;
    });
  }

  /// False if it stays as it is.
  bool planProduct(LayerPlan& plan, bool hasFixedSteps) const {
    using enum LayerPlan::Input;
    const Node& node = graph_.body.nodes[plan.layer.position];
    const auto& product = node.as<prim::Product>();
    if (product.accumulator != DType::F32 ||
        product.rounding == prim::Product::Rounding::Forbidden) {
      return false;
    }
    const bool isLinear = plan.layer.kind == Layer::Kind::Linear;
    const bool isInt8 = options_.scheme == Scheme::Int8;
    plan.isFloat8 = options_.scheme == Scheme::Float8;
    const bool takesBytes =
        backend_.limits().multipliesBytes && (isInt8 || options_.scheme == Scheme::Int4Weights);
    const bool takesRows = (isInt8 || plan.isFloat8) && backend_.multipliesScaledRows(flow_, node);
    if (const auto& own = product.rhs.quantization) {
      plan.bits = 0;
      plan.input = takesRows ? ByRow : Dynamic;
      return isLinear && !product.lhs.quantization &&
             (takesRows ? followsScheme(*own) : takesBytes && meetsBytes(*own));
    }
    // It shares the table's codes.
    if (isAlsoATable(plan.layer)) plan.isFloat8 = false;
    const Shape depth = sliceOf(product.extents, product.rank, product.extents.size());
    const bool isFixed = takesBytes && isInt8 && hasFixedSteps &&
                         ir::product(depth).bounds().max <= kDeepestIntegerSum;
    plan.input = isFixed ? Fixed : takesBytes ? Dynamic : takesRows ? ByRow : Float;
    // Even with too few rows for that, so that all entry points have the same weights.
    plan.isSmoothed = isInt8 && !takesBytes && plan.offset >= 0 && plan.layer.experts == 0;
    return plan.layer.isParameter && plan.layer.weightCount > 0 && (isLinear || isFixed);
  }

  void refine(LayerPlan& plan, bool isOutput, bool isSensitive) const {
    if (options_.scheme == Scheme::Int8Weights || plan.isFloat8) return;
    // Nothing after it evens its errors out. A vocabulary's weights also tend to share a large mean
    // where its input is large.
    if (isOutput) {
      plan.isCentred = plan.isBalanced = !narrows(plan.layer);
      if (plan.isCentred && plan.input == LayerPlan::Input::Fixed) plan.isBalanced = false;
      return;
    }
    if (options_.scheme != Scheme::Int4Weights) return;
    plan.bits = isSensitive ? 5 : 4;
    plan.isBalanced = true;
  }

  bool narrows(const Layer& layer) const {
    const Shape& shape = graph_[layer.tensor].shape;
    return shape[1].hint() < shape[0].hint() * std::max<int64_t>(layer.experts, 1);
  }

  /// The keys of those that get a fifth bit. A layer that narrows has nothing to spare, as the last
  /// of an MLP or the keys and values of shared heads do. After those, the bit is cheapest in the
  /// smallest, and among equals it does most in the last. A small model needs more of them.
  std::set<std::string> findSensitiveLayers(const std::vector<bool>& isOutput) const {
    constexpr int64_t kSmallModel = int64_t{1} << 28;
    std::vector<const Layer*> ranked;
    std::set<std::string> seen;
    int64_t total = 0;
    for (const Layer& layer : layers_) {
      if (layer.kind != Layer::Kind::Linear || isOutput[layer.position] ||
          !seen.insert(layer.key).second)
        continue;
      ranked.push_back(&layer);
      total += layer.weightCount;
    }
    std::ranges::sort(ranked, {}, [&](const Layer* layer) {
      return std::tuple(!narrows(*layer), layer->weightCount, ~layer->position);
    });
    std::set<std::string> keys;
    int64_t left = total * (total < kSmallModel ? 2 : 1) / 3;
    for (const Layer* layer : ranked) {
      left -= layer->weightCount;
      if (left >= 0) keys.insert(layer->key);
    }
    return keys;
  }

  /// By position: the layers that follow from another, and from which none follows.
  std::vector<bool> findOutputLayers() const {
    const std::vector<Node>& nodes = graph_.body.nodes;
    std::vector<bool> isLayer(nodes.size());
    for (const Layer& layer : layers_)
      isLayer[layer.position] =
          isLayer[layer.position] || nodes[layer.position].is<prim::Product>();
    std::vector<bool> isFed(graph_.tensors.size());
    std::vector<bool> isOutput(nodes.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      const bool follows =
          std::ranges::any_of(operandsOf(nodes[i]), [&](Value x) -> bool { return isFed[x.id]; });
      isOutput[i] = isLayer[i] && follows;
      for (const Value result : nodes[i].results) isFed[result.id] = follows || isLayer[i];
    }
    std::vector<bool> feeds(graph_.tensors.size());
    for (size_t i = nodes.size(); i-- > 0;) {
      const bool leads =
          std::ranges::any_of(nodes[i].results, [&](Value x) -> bool { return feeds[x.id]; });
      // What a branch or a loop gives leaves it through its markers, which have no results.
      const bool isMarker = opensRegion(nodes[i]) || closesRegion(nodes[i]);
      if (leads) isOutput[i] = false;
      if (leads || isLayer[i] || isMarker)
        forEachOperand(nodes[i], [&](Value x) { feeds[x.id] = true; });
    }
    return isOutput;
  }

  const Dataflow& flow_;
  const Graph& graph_;
  const Options& options_;
  const Backend& backend_;
  std::vector<Layer> layers_;
};

}  // namespace

std::vector<LayerPlan> planLayers(const Dataflow& flow, const Options& options) {
  return Planner(flow, options).run();
}

}  // namespace aotc::lowering
