// Only cuDNN's precompiled engines are used, so a new shape costs milliseconds. Those can add an
// addend and then a bias, and apply ReLU, but do none of it without a bias.
#include <algorithm>
#include <array>
#include <bit>

#include "loader/cuda/cudnn.h"

namespace aotc::loader::cuda::dnn {
namespace {

/// Of those for one graph.
constexpr size_t kMostEngines = 32;

int64_t volume(const int64_t* sizes) { return sizes[0] * sizes[1] * sizes[2]; }

bool hasSums(const aotc_abi_convolution& c) {
  return c.product.bias != nullptr || c.product.addend != nullptr;
}

/// cuDNN's engines pad both sides alike, and count in 32 bits.
void checkExpressible(const aotc_abi_convolution& c) {
  if (c.product.result_dtype != c.product.dtype) decline("its result has a dtype of its own");
  checkAligned(operandsOf(c));
  for (int d = 0; d < 3; ++d) {
    if (std::max({c.padding[d], c.stride[d], c.dilation[d]}) > INT32_MAX / 4) {
      decline("its padding, stride or dilation is too large");
    }
    const int64_t slack = c.image[d] + 2 * c.padding[d] - c.dilation[d] * (c.window[d] - 1) - 1;
    if (c.padding[d] < 0 || slack < 0 || slack / c.stride[d] + 1 != c.places[d]) {
      decline("its padding is uneven or negative");
    }
  }
  if (std::max({c.batch * c.inputs * volume(c.image), c.batch * c.outputs * volume(c.places),
                c.outputs * (c.inputs / c.groups) * volume(c.window)}) > INT32_MAX) {
    decline("an operand or the result has 2^31 elements or more");
  }
}

/// How much of the epilogue the convolution's own kernel does.
enum class Fusion : uint8_t { None, Sums, Relu };

std::shared_ptr<Graph> graphOf(const Session& session, const aotc_abi_convolution& c,
                               Fusion fusion) {
  auto graph = std::make_shared<Graph>(session);
  const int dtype = dtypeOf(c.product.dtype);
  const int sums = dtype == kFloat64 ? kFloat64 : kFloat32;
  // cuDNN has no convolution in one dimension.
  const int rank = c.image[0] == 1 && c.window[0] == 1 && c.padding[0] == 0 ? 2 : 3;
  const auto spatial = [&](const int64_t* values) { return Sizes(values + 3 - rank, values + 3); };
  // It lists channels second, however they lie.
  const auto operand = [&](Graph::Source source, int64_t count, int64_t channels,
                           const int64_t* values) {
    Sizes sizes = spatial(values);
    sizes.insert(sizes.begin(), {count, channels});
    Sizes strides(sizes.size(), 1);
    int64_t stride = channels;
    for (size_t d = sizes.size() - 1; d >= 2; stride *= sizes[d--]) strides[d] = stride;
    strides[0] = stride;
    return graph->operand(source, dtype, sizes, strides);
  };
  const Graph::Tensor result = operand([](const Operands& o) -> const void* { return o.result; },
                                       c.batch, c.outputs, c.places);
  const auto next = [&](bool isLast) {
    return isLast ? result : graph->temporary(sums, result.sizes, result.strides);
  };
  const auto image = operand([](const Operands& o) { return o.lhs; }, c.batch, c.inputs, c.image);
  const auto filter =
      operand([](const Operands& o) { return o.rhs; }, c.outputs, c.inputs / c.groups, c.window);
  Graph::Tensor x = graph->convolve(next(fusion == Fusion::None), image, filter, sums,
                                    spatial(c.stride), spatial(c.padding), spatial(c.dilation));
  if (fusion == Fusion::None) return graph;
  if (c.product.addend != nullptr) {
    const auto addend =
        operand([](const Operands& o) { return o.addend; }, c.batch, c.outputs, c.places);
    x = graph->map(next(false), kAdd, {x, addend}, sums);
  }
  constexpr std::array<int64_t, 3> kOnes = {1, 1, 1};
  const auto bias = operand([](const Operands& o) { return o.bias; }, 1, c.outputs, kOnes.data());
  x = graph->map(next(fusion == Fusion::Sums), kAdd, {x, bias}, sums);
  if (fusion == Fusion::Relu) graph->map(result, kRelu, {x}, sums);
  return graph;
}

/// A bias of any dtype that changes nothing. Throws Error.
const void* zeroBias(Session& session, int64_t channels) {
  const size_t bytes = std::bit_ceil(channels * sizeof(double));
  if (session.zeros.empty() || session.zeros.back().size < bytes) {
    const Device& device = session.device;
    DeviceBlock block = allocate(device, bytes);
    const Handle stream = device.makeStream(kStreamNonBlocking);
    device.check(device.cuMemsetD8Async(block.data(), 0, bytes, stream.get()), "make a bias");
    device.wait(stream.get());
    session.zeros.push_back(std::move(block));
  }
  return session.zeros.back().data();
}

/// An engine, and then a pass for any of the epilogue that it leaves.
class Convolution final : public Plan {
 public:
  Convolution(Session& session, std::unique_ptr<Plan> engine, const aotc_abi_convolution& c,
              Fusion fusion)
      : Plan(engine->workspaceBytes()),
        engine_(std::move(engine)),
        rows_(c.batch * volume(c.places)),
        columns_(c.outputs),
        leavesSums_(fusion == Fusion::None && hasSums(c)),
        leavesRelu_(fusion != Fusion::Relu && c.relu != 0) {
    const int64_t dtype = c.product.dtype;
    if (fusion != Fusion::None && c.product.bias == nullptr) zeros_ = zeroBias(session, columns_);
    if (leavesSums_ || leavesRelu_) {
      rest_ = &session.epilogues.try_emplace(dtype, session.device, dtype).first->second;
    }
  }

  void run(const Operands& operands, void* stream) const override {
    Operands biased = operands;
    if (biased.bias == nullptr) biased.bias = zeros_;
    engine_->run(biased, stream);
    if (rest_ == nullptr) return;
    rest_->run(leavesSums_ ? operands : Operands{operands.result}, rows_, columns_, leavesRelu_,
               stream);
  }

 private:
  std::unique_ptr<Plan> engine_;
  int64_t rows_;
  int64_t columns_;
  bool leavesSums_;
  bool leavesRelu_;
  const void* zeros_ = nullptr;
  const Epilogue* rest_ = nullptr;
};

void offerEngines(Session& session, const aotc_abi_convolution& c, Fusion fusion, int heuristic,
                  Search& search) {
  const aotc_abi_product& p = c.product;
  const bool refusesTf32 = dtypeOf(p.dtype) == kFloat32 && p.tf32 == 0;
  const char* form = std::array{"plain ", "sums ", "relu "}.at(static_cast<size_t>(fusion));
  const std::shared_ptr<Graph> graph = graphOf(session, c, fusion);
  size_t offered = 0;
  for (const Engine& engine : graph->rank(heuristic)) {
    if (engine.isCompiled || (engine.usesTensorCores && refusesTf32)) continue;
    if (search.isOver() || ++offered > kMostEngines) return;
    const auto build = [&] {
      return std::make_unique<Convolution>(session, graph->build(engine), c, fusion);
    };
    search.consider({form + engine.name, build, fusion == Fusion::Relu});
  }
}

}  // namespace

void propose(const Api& api, void* handle, const aotc_abi_convolution& convolution,
             Search& search) {
  checkExpressible(convolution);
  aotc_abi_convolution allowed = convolution;
  // These versions get TF32 wrong in three dimensions.
  const size_t version = api.cudnnGetVersion();
  if (version >= 91002 && version < 91600 && convolution.image[0] * convolution.window[0] != 1)
    allowed.product.tf32 = 0;
  const size_t others = search.plansKept();
  const auto offer = [&](Fusion fusion, int heuristic) {
    // A fast engine and a pass for ReLU may beat the only engines that keep NaN.
    const bool competes = fusion == Fusion::Sums && search.isThorough();
    if (search.isOver() || (search.plansKept() != others && !competes)) return;
    try {
      offerEngines(*static_cast<Session*>(handle), allowed, fusion, heuristic, search);
    } catch (const LibraryError& error) {
      if (error.kind != LibraryError::Refusal || heuristic == kHeuristicFallback) throw;
    }
  };
  // Only a warm-up can show that a fused ReLU keeps NaN.
  if (allowed.relu != 0 && search.isThorough()) offer(Fusion::Relu, kHeuristicFast);
  if (hasSums(allowed)) offer(Fusion::Sums, kHeuristicFast);
  offer(Fusion::None, kHeuristicFast);
  offer(Fusion::None, kHeuristicFallback);
}

}  // namespace aotc::loader::cuda::dnn
