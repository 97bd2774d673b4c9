#include "lowering/layers.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "loader/format/dtypes.h"
#include "lowering/epilogue.h"
#include "lowering/grouped/groups.h"
#include "lowering/precision.h"
#include "lowering/schedule/tables.h"

namespace aotc::lowering {
namespace {

/// Smaller tables, such as those of token types or of relative biases, are not worth a scale a row.
constexpr int64_t kFewestInTable = int64_t{1} << 14;
constexpr int64_t kShortestRow = 16;

/// Whether the glob matches the module, or one that contains it.
bool covers(const std::string& glob, std::string path) {
  while (fnmatch(glob.c_str(), path.c_str(), 0) != 0) {
    const size_t dot = path.rfind('.');
    if (dot == std::string::npos) return false;
    path.resize(dot);
  }
  return true;
}

std::string formatOf(DType dtype) {
  return loader::findDType(&loader::DTypeInfo::number, static_cast<int>(dtype))->name;
}

class LayerFinder {
 public:
  explicit LayerFinder(const Dataflow& flow) : flow_(flow), graph_(flow.graph()) {
    const std::vector<bool> constant = findConstants(graph_);
    parameters_ = findWeightNames(graph_, constant,
                                  [](ir::Role role) { return role == ir::Role::Parameter; });
    weights_ = findWeightNames(graph_, constant, [](ir::Role /*role*/) { return true; });
  }

  std::vector<Layer> run() {
    int regions = 0;
    for (const Node& node : graph_.body.nodes) {
      regions += (opensRegion(node) ? 1 : 0) - (closesRegion(node) ? 1 : 0);
      if (node.results.size() == 1 && flow_.isConstant(node.results[0])) continue;
      node.is<prim::Product>() ? addProduct(node, regions == 0) : addTables(node);
      for (const Value operand : operandsOf(node)) readers_[operand].push_back(&node);
    }
    std::erase_if(layers_, [&](const Layer& layer) {
      const auto needsAll = [&](const Node* reader) { return !looksUp(*reader, layer.tensor); };
      return layer.kind == Layer::Kind::Table &&
             std::ranges::any_of(readers_[layer.tensor], needsAll);
    });
    return std::move(layers_);
  }

 private:
  Layer& add(Layer::Kind kind, const Node& node, Value tensor) {
    const bool isParameter = !parameters_[tensor.id].empty();
    const std::string& name = isParameter ? parameters_[tensor.id] : weights_[tensor.id];
    return layers_.emplace_back(Layer{.kind = kind,
                                      .position = flow_.positionOf(node),
                                      .location = node.location,
                                      .tensor = tensor,
                                      .weight = name,
                                      .isParameter = isParameter,
                                      .key = name,
                                      .weightCount = product(graph_[tensor].shape).hint()});
  }

  void addProduct(const Node& node, bool isAlwaysRun) {
    const auto& product = node.as<prim::Product>();
    const Value tensor = product.rhs.element->source;
    const Shape& shape = graph_[tensor].shape;
    const bool isMatrix = shape.size() == 2 && shape[0].hint() > 1 && shape[1].hint() > 1;
    if (weights_[tensor.id].empty() || !(product.window || isMatrix)) return;
    Layer& layer =
        add(product.window ? Layer::Kind::Convolution : Layer::Kind::Linear, node, tensor);
    // Slices and transposes of one weight are different layers.
    const Expr viewed = flow_.throughViews(tensor);
    for (const Sym& index : findAll(viewed, Op::Load).at(0)->indices)
      layer.key += " " + index.str();
    const Sym channels = graph_[product.lhs.element->source].shape[channelAxisOf(product)];
    // So are weights of one name and different sizes, in two archives of a bundle.
    layer.key += " " + channels.str();
    layer.channels = isAlwaysRun ? channels.constant().value_or(0) : 0;
    if (const std::optional<grouped::Groups> groups = grouped::groupsOf(flow_, node.results[0]))
      layer.experts = groups->count.hint();
    layer.operations =
        2 * ir::product(product.extents).hint() / std::max<int64_t>(layer.experts, 1);
    const auto& left = product.lhs.quantization;
    const auto& right = product.rhs.quantization;
    layer.weightFormat = right ? formatOfCodes(*right) : formatOf(product.rhs.dtype);
    layer.activationFormat = !left                    ? formatOf(product.lhs.dtype)
                             : left->codes == Value{} ? "int8"
                                                      : formatOfCodes(*left);
    if (left && !hasFixedScales(*left)) layer.activationFormat += "-dynamic";
  }

  std::string formatOfCodes(const prim::Product::Quantization& quantization) const {
    const DType dtype = graph_[quantization.codes].dtype;
    if (quantization.bits == 16) return formatOf(dtype);
    return fmt::format("{}{}", isFloat(dtype) ? "float" : "int", quantization.bits);
  }

  bool hasFixedScales(const prim::Product::Quantization& quantization) const {
    return quantization.codes != Value{} &&
           (quantization.scales == Value{} || flow_.isConstant(quantization.scales));
  }

  void addTables(const Node& node) {
    for (const Value tensor : operandsOf(node)) {
      const ir::Tensor& table = graph_[tensor];
      if (!weights_[tensor.id].empty() && !readers_.contains(tensor) && table.shape.size() == 2 &&
          product(table.shape).hint() >= kFewestInTable && table.shape[1].hint() >= kShortestRow &&
          (isFloat(table.dtype) || table.dtype == DType::I8)) {
        add(Layer::Kind::Table, node, tensor).weightFormat = formatOf(table.dtype);
      }
    }
  }

  /// The codes of a table that is also a linear layer's have its rows for their columns.
  bool looksUp(const Node& node, Value table) const {
    const bool isCodes = !isFloat(graph_[table].dtype);
    return node.is<prim::Product>()
               ? isCodes
               : onlyLooksUp(node.prim.arguments(), table, [&](const Expr& load, const Sym& row) {
                   return isCodes ? load.uses(row) : load->indices[0].uses(row);
                 });
  }

  const Dataflow& flow_;
  const Graph& graph_;
  /// By value id, as `findWeightNames` gives them.
  std::vector<std::string> parameters_;
  std::vector<std::string> weights_;
  /// Those that run in each call, so far.
  std::map<Value, std::vector<const Node*>> readers_;
  std::vector<Layer> layers_;
};

}  // namespace

std::vector<Layer> findLayers(const Dataflow& flow) { return LayerFinder(flow).run(); }

std::vector<Layer> findOtherWeights(const Dataflow& flow, const std::vector<Layer>& layers) {
  const Graph& graph = flow.graph();
  const std::vector<std::string> names =
      findWeightNames(graph, findConstants(graph), [](ir::Role /*role*/) { return true; });
  std::map<std::string, int64_t> counts;
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    counts[graph.inputs[i].name] = product(graph[graph.body.parameters[i]].shape).hint();
  std::set<Value> known;
  for (const Layer& layer : layers) {
    known.insert(layer.tensor);
    const auto* product = graph.body.nodes[layer.position].getIf<prim::Product>();
    if (product == nullptr || !product->rhs.quantization) continue;
    const prim::Product::Quantization& own = *product->rhs.quantization;
    known.insert({own.codes, own.scales, own.zeros});
  }

  std::vector<Layer> others;
  for (const Node& node : graph.body.nodes) {
    if (node.results.size() == 1 && flow.isConstant(node.results[0])) continue;
    for (const Value tensor : operandsOf(node)) {
      const std::string& name = names[tensor.id];
      if (name.empty() || !isFloat(graph[tensor].dtype) || known.contains(tensor)) continue;
      const Shape& shape = graph[tensor].shape;
      // Such as the scales of a table's rows.
      const bool isPerRow = std::ranges::count(shape, Sym(1)) + 1 >= std::ssize(shape) &&
                            product(shape).hint() < counts[name];
      const int64_t count = std::min(product(shape).hint(), counts[name]);
      if (isPerRow || count < kFewestInTable || std::ranges::count(others, name, &Layer::key) > 0)
        continue;
      others.push_back(
          {.kind = Layer::Kind::Other,
           .position = flow.positionOf(node),
           .location = -1,
           .tensor = tensor,
           .weight = name,
           .key = name,
           .weightCount = count,
           .weightFormat = formatOf(withoutWidening(flow.throughViews(tensor)).dtype())});
    }
  }
  return others;
}

bool isKept(const Graph& graph, int location, const Options& options) {
  const std::string path = location < 0 ? "" : graph.locations[location].modulePath;
  return std::ranges::any_of(options.keepFloat32,
                             [&](const std::string& glob) { return covers(glob, path); });
}

void refuseIdleGlobs(const std::vector<const Graph*>& graphs, const Options& options) {
  for (const std::string& glob : options.keepFloat32) {
    const auto isCovered = [&](const ir::Location& at) { return covers(glob, at.modulePath); };
    const auto isMatch = [&](const Graph* graph) {
      return std::ranges::any_of(graph->locations, isCovered);
    };
    if (std::ranges::any_of(graphs, isMatch)) continue;
    throw UserError(
        "--keep-float32 '{}' matches no module that the model runs\n"
        "  help: use the paths that named_modules() gives, such as 'encoder.layer.*.output'",
        glob);
  }
}

int channelAxisOf(const prim::Product& product) { return product.window ? 1 : product.rank - 1; }

Sym channelOf(const prim::Product& product, const Shape& shape, const Index& index) {
  if (!product.window) return index[0];
  return floorDiv(index[0], floorDiv(shape[0], product.window->groups)) * shape[1] + index[1];
}

}  // namespace aotc::lowering
