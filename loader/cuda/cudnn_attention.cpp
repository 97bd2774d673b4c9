// cuDNN's flash attention is an engine for one pattern of nodes.
#include <bit>
#include <cmath>
#include <limits>

#include "loader/cuda/cudnn.h"

namespace aotc::loader::cuda::dnn {
namespace {

/// Each has to be compiled.
constexpr size_t kMostEngines = 2;

float scaleOf(const aotc_abi_attention& a) {
  return std::bit_cast<float>(static_cast<uint32_t>(a.scale));
}

std::shared_ptr<Graph> graphOf(const Session& session, const aotc_abi_attention& a) {
  auto graph = std::make_shared<Graph>(session);
  const int dtype = dtypeOf(a.dtype);
  const auto operand = [&](Graph::Source source, Sizes sizes, const int64_t* given,
                           bool isTransposed = false) {
    Sizes strides = {given[0], given[1], given[2], 1};
    int64_t span = sizes[3];
    for (size_t d = 0; d < 3; ++d) span += (sizes[d] - 1) * strides[d];
    for (size_t d = 0; d < 3; ++d) {
      if (sizes[d] == 1) strides[d] = span;
      if (strides[d] <= 0 || strides[d] % 8 != 0) decline("its rows are not aligned, or coincide");
    }
    if (span > INT32_MAX) decline("an operand has 2^31 elements or more");
    if (isTransposed) {
      std::swap(sizes[2], sizes[3]);
      std::swap(strides[2], strides[3]);
    }
    return graph->operand(source, dtype, sizes, strides);
  };
  const auto query = operand([](const Operands& o) { return o.lhs; },
                             {a.batch, a.heads, a.queries, a.depth}, a.query_strides);
  const auto key = operand([](const Operands& o) { return o.rhs; },
                           {a.batch, a.key_heads, a.keys, a.depth}, a.key_strides, true);
  const auto value = operand([](const Operands& o) { return o.addend; },
                             {a.batch, a.key_heads, a.keys, a.value_depth}, a.value_strides);
  const auto result = operand([](const Operands& o) -> const void* { return o.result; },
                              {a.batch, a.heads, a.queries, a.value_depth}, a.result_strides);
  const auto rows = [&](int64_t width, int type = kFloat32) {
    return graph->temporary(type, {a.batch, a.heads, a.queries, width},
                            {a.heads * a.queries * width, a.queries * width, width, 1});
  };

  Graph::Tensor scores = graph->multiply(rows(a.keys), query, key);
  scores = graph->map(rows(a.keys), kMultiply, {scores, graph->scalar(scaleOf(a), 4)});
  if (a.is_causal != 0) {
    const Graph::Tensor row = graph->map(rows(a.keys, kInt32), kIndex, {scores}, kInt32, 2);
    const Graph::Tensor column = graph->map(rows(a.keys, kInt32), kIndex, {scores}, kInt32, 3);
    const Graph::Tensor sees = graph->map(rows(a.keys, kBool), kAtLeast, {row, column}, kBool);
    const Graph::Tensor hidden = graph->scalar(std::numeric_limits<float>::lowest(), 4);
    scores = graph->map(rows(a.keys), kSelect, {scores, hidden, sees});
  }
  const Graph::Tensor peak = graph->reduce(rows(1), kReduceMax, scores);
  scores = graph->map(rows(a.keys), kSubtract, {scores, peak});
  scores = graph->map(rows(a.keys), kExp, {scores});
  const Graph::Tensor sum = graph->reduce(rows(1), kReduceSum, scores);
  // Nothing reads the logarithm of the sum, but it is part of the pattern.
  graph->map(rows(1), kAdd, {peak, graph->map(rows(1), kLog, {sum})});
  graph->multiply(result, graph->map(rows(a.keys, dtype), kDivide, {scores, sum}), value);
  return graph;
}

}  // namespace

void propose(const Api& api, void* handle, const aotc_abi_attention& attention, Search& search) {
  checkAligned(operandsOf(attention));
  // Earlier versions have faults that NVIDIA's own front end works around.
  if (api.cudnnGetVersion() < 91002) decline("it needs cuDNN 9.10.2");
  if (attention.depth % 8 != 0 || attention.value_depth % 8 != 0)
    decline("its depth is no multiple of 8");
  // A kernel may take the greatest score before it scales them.
  const float scale = scaleOf(attention);
  if (!std::isnormal(scale) || scale < 0) decline("its scale is not positive");
  const std::shared_ptr<Graph> graph = graphOf(*static_cast<Session*>(handle), attention);
  const std::vector<Engine> engines = graph->rank(kHeuristicFast);
  for (size_t i = 0; i < std::min(engines.size(), kMostEngines); ++i) {
    search.consider({engines[i].name, [&] { return graph->build(engines[i]); }});
  }
}

}  // namespace aotc::loader::cuda::dnn
