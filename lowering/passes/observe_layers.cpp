#include "lowering/layers.h"
#include "lowering/ops/builder.h"
#include "lowering/passes/passes.h"
#include "lowering/quantize/calibration.h"

namespace aotc::lowering {
namespace {

/// As [statistic, channel].
Tensor statisticsOf(const Tensor& x, int axis) {
  return x.builder->compute({Calibration::kStatistics, x.size(axis)}, [&](const Index& i) {
    const Shape others = with(x.shape, axis, 1);
    const auto over = [&](Op op, const std::function<Expr(const Expr&)>& term) {
      return reduce(op, others, [&](const Index& k) { return term(x(with(k, axis, i[1]))); });
    };
    const auto itself = [](const Expr& value) { return value; };
    // In the order of `Calibration::Statistic`.
    const std::array<Expr, Calibration::kStatistics> rows = {
        over(Op::Min, itself),
        over(Op::Max, itself),
        over(Op::Add, itself),
        over(Op::Add, ir::abs),
        over(Op::Add, [](const Expr& value) { return value * value; }),
        cast(indexValue(product(others)), DType::F32)};
    Expr chosen = rows.back();
    for (int row = Calibration::kStatistics - 2; row >= 0; --row)
      chosen = guarded(equal(i[0], row), rows.at(row), chosen);
    return chosen;
  });
}

}  // namespace

void observeLayers(Graph& graph, const Options& options) {
  if (!options.calibration || options.calibration->purpose != Calibration::Purpose::Observe) return;
  std::vector<Layer> layers = findLayers(Dataflow(graph));
  std::erase_if(layers, [](const Layer& layer) { return layer.channels == 0; });
  int64_t count = 0;
  for (const Layer& layer : layers) count += Calibration::kStatistics * layer.channels;

  Builder builder(graph);
  Tensor all = builder.compute({count}, [](const Index& /*i*/) { return constant(DType::F32, 0); });
  int64_t offset = 0;
  auto layer = layers.begin();
  for (size_t position = 0; position < graph.body.nodes.size(); ++position) {
    const Node& node = graph.body.nodes[position];
    if (layer != layers.end() && layer->position == position) {
      const auto& product = node.as<prim::Product>();
      const Tensor input = builder.tensor(product.lhs.element->source);
      builder.setLocation(node.location);
      const Tensor own = statisticsOf(
          builder.compute(input.shape, [&](const Index& i) { return cast(input(i), DType::F32); }),
          channelAxisOf(product));
      all = builder.scatter(
          all, own.shape, [&](const Index& i) { return all({offset + flatten(i, own.shape)}); },
          [&](const Index& i, const Expr& /*old*/) { return own(i); }, true);
      offset += Calibration::kStatistics * layer++->channels;
    }
    builder.append(node);
  }
  graph.body.results.push_back(builder.stored(all.shape, {0}, all).value);
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
