// Which graphs have engines, as in cuDNN 9.19. The heuristic ranks first those that must be
// avoided.
#include <algorithm>
#include <array>

#include "tests/cuda/emulator/libraries/cudnn.h"

namespace emulator::dnn {
namespace {

enum EngineIndex : uint8_t { kWinograd, kCompiled, kTensorCores, kPlain };

/// A letter for each node.
std::string patternOf(const Nodes& nodes) {
  std::string pattern;
  for (const auto& node : nodes) {
    if (node->kind != CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
      pattern += node->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR      ? 'M'
                 : node->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR ? 'R'
                                                                              : 'C';
      continue;
    }
    static const std::map<int64_t, char> letters = {
        {CUDNN_POINTWISE_ADD, '+'},       {CUDNN_POINTWISE_SUB, '-'},
        {CUDNN_POINTWISE_MUL, '*'},       {CUDNN_POINTWISE_DIV, '/'},
        {CUDNN_POINTWISE_EXP, 'e'},       {CUDNN_POINTWISE_LOG, 'l'},
        {CUDNN_POINTWISE_RELU_FWD, 'r'},  {CUDNN_POINTWISE_CMP_GE, '>'},
        {CUDNN_POINTWISE_GEN_INDEX, 'i'}, {CUDNN_POINTWISE_BINARY_SELECT, '?'}};
    const auto letter = letters.find(node->child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                                         .number(CUDNN_ATTR_POINTWISE_MODE));
    require(letter != letters.end(), kUnsupported, "this pointwise mode is not emulated");
    pattern += letter->second;
  }
  return pattern;
}

/// It may add an addend and then a bias, and apply ReLU, but does none of that without the bias.
bool isPrecompiled(const Nodes& nodes) {
  const std::string pattern = patternOf(nodes);
  if (pattern == "C") return true;
  if (pattern != "C+" && pattern != "C++" && pattern != "C+r" && pattern != "C++r") return false;
  const Descriptor& bias = nodes[pattern.rfind('+')]->child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  const View view{.sizes = bias.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS)};
  return view.count() == view.sizes[1] && settings.cudnn_declines != 3 &&
         bias.number(CUDNN_ATTR_TENSOR_DATA_TYPE) != CUDNN_DATA_DOUBLE;
}

bool isAttention(const Nodes& nodes) {
  const std::string pattern = patternOf(nodes);
  if (pattern != "M*R-eRl+/M" && pattern != "M*ii>?R-eRl+/M") return false;
  return std::ranges::all_of(std::array{std::pair(nodes[0], CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                                        std::pair(nodes.back(), CUDNN_ATTR_OPERATION_MATMUL_BDESC)},
                             [](const auto& operand) {
                               const Descriptor& tensor = operand.first->child(operand.second);
                               return tensor.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS).at(3) % 8 == 0;
                             });
}

std::shared_ptr<Descriptor> configOf(const Descriptor::Attribute& graph, EngineIndex index,
                                     int64_t tile) {
  const auto made = [](cudnnBackendDescriptorType_t kind,
                       std::map<int, Descriptor::Attribute> attributes) {
    return std::make_shared<Descriptor>(Descriptor{kind, true, std::move(attributes)});
  };
  const auto child = [](std::shared_ptr<Descriptor> one) {
    return Descriptor::Attribute{CUDNN_TYPE_BACKEND_DESCRIPTOR, {}, {std::move(one)}};
  };
  std::vector<int64_t> numerical, behavior;
  if (index == kWinograd) numerical = {CUDNN_NUMERICAL_NOTE_WINOGRAD};
  if (index == kCompiled || index == kTensorCores) numerical = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
  if (index == kCompiled) behavior = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION};
  const auto engine =
      made(CUDNN_BACKEND_ENGINE_DESCRIPTOR,
           {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph},
            {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {CUDNN_TYPE_INT64, {index}}},
            {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, {CUDNN_TYPE_NUMERICAL_NOTE, numerical}},
            {CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, {CUDNN_TYPE_BEHAVIOR_NOTE, behavior}}});
  const auto knob =
      made(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
           {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, {CUDNN_TYPE_KNOB_TYPE, {CUDNN_KNOB_TYPE_TILE_SIZE}}},
            {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {CUDNN_TYPE_INT64, {tile}}}});
  return made(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
              {{CUDNN_ATTR_ENGINECFG_ENGINE, child(engine)},
               {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, child(knob)}});
}

const Descriptor& engineOf(const Descriptor& plan) {
  return plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).child(CUDNN_ATTR_ENGINECFG_ENGINE);
}

/// Among the exact algorithms.
int positionOf(const Descriptor& plan) {
  return static_cast<int>(plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                              .child(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES)
                              .number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
}

}  // namespace

void finalizeHeuristic(Descriptor& heuristic) {
  ++counters.heuristic_queries;
  const Descriptor::Attribute& graph = heuristic.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const Nodes& nodes = graph.children[0]->at(CUDNN_ATTR_OPERATIONGRAPH_OPS).children;
  Nodes configs;
  if (isAttention(nodes)) {
    configs = {configOf(graph, kCompiled, 0), configOf(graph, kCompiled, 1)};
  } else if (isPrecompiled(nodes)) {
    configs = {configOf(graph, kWinograd, 0), configOf(graph, kCompiled, 0),
               configOf(graph, kTensorCores, 0), configOf(graph, kPlain, 1),
               configOf(graph, kPlain, 2)};
  } else if (patternOf(nodes)[0] == 'C') {
    configs = {configOf(graph, kCompiled, 0)};
  }
  if (settings.cudnn_declines == 1) configs.clear();
  heuristic.attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS] = {
      CUDNN_TYPE_BACKEND_DESCRIPTOR, {}, configs};
}

void finalizePlan(Descriptor& plan) {
  if (engineOf(plan).number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == kCompiled) ++counters.compilations;
  plan.attributes[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] = {
      CUDNN_TYPE_INT64, {std::array{1024, 4096, 0}.at(positionOf(plan))}};
}

std::function<void(int)> prepare(const Descriptor& plan, const Descriptor& pack) {
  const std::vector<int64_t>& ids = pack.numbers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  std::map<int64_t, int64_t> addresses;
  for (size_t i = 0; i < ids.size(); ++i) {
    addresses[ids[i]] = pack.numbers(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i);
  }
  const Descriptor& engine = engineOf(plan);
  const Nodes& nodes =
      engine.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).at(CUDNN_ATTR_OPERATIONGRAPH_OPS).children;
  const int64_t index = engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  const int position = positionOf(plan);
  const bool isLossy = position < settings.lossy_relus;
  ++(isAttention(nodes) ? counters.attentions : counters.convolutions);
  return byAlgorithm(position, prepare(nodes, addresses,
                                       {.roundsToTf32 = index != kPlain,
                                        .isInexact = index == kWinograd,
                                        .losesNan = isLossy && position != 1,
                                        .clipsInfinity = isLossy && position == 1}));
}

}  // namespace emulator::dnn
