#include "loader/cuda/cudnn.h"

#include <algorithm>
#include <array>

#include "loader/cuda/shared_object.h"
#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda::dnn {
namespace {

constexpr int64_t kAlignment = 16;
constexpr int64_t kMaxWorkspace = int64_t{1} << 30;
/// More than there are kinds of knob or note, or than the heuristics give.
constexpr size_t kMostItems = 64;

void check(const Api& api, int status) {
  if (status == kSuccess) return;
  const bool isMemory = status == kHostAllocationFailed || status == kDeviceAllocationFailed;
  LibraryError::Kind kind = isMemory ? LibraryError::NoMemory : LibraryError::Fault;
  const int category = status / 1000 * 1000;
  if ((category == kNotSupported && status != kSublibraryUnavailable) || category == kBadParam) {
    kind = LibraryError::Refusal;
  }
  throw LibraryError(kind, concat("cuDNN reports ", api.cudnnGetErrorString(status)));
}

/// A descriptor whose attributes are being set.
class Draft {
 public:
  Draft(const Api& api, int kind) : api_(api), descriptor_(nullptr, nullptr) {
    void* raw = nullptr;
    check(api, api.cudnnBackendCreateDescriptor(kind, &raw));
    descriptor_ = {raw, api.cudnnBackendDestroyDescriptor};
  }

  template <typename Item>
  Draft& set(Attribute<Item> attribute, std::type_identity_t<Item> item) {
    return set(attribute, std::span<const Item>(&item, 1));
  }

  template <typename Item>
  Draft& set(Attribute<Item> attribute, std::type_identity_t<std::span<const Item>> items) {
    check(api_,
          api_.cudnnBackendSetAttribute(descriptor_.get(), attribute.name, attribute.type,
                                        std::ssize(items), static_cast<const void*>(items.data())));
    return *this;
  }

  Descriptor finish() {
    check(api_, api_.cudnnBackendFinalize(descriptor_.get()));
    return release();
  }

  /// For cuDNN to fill in.
  Descriptor release() { return std::move(descriptor_); }

 private:
  const Api& api_;
  Descriptor descriptor_;
};

template <typename Item>
std::vector<Item> get(const Api& api, void* descriptor, Attribute<Item> attribute,
                      std::vector<Item> room = std::vector<Item>(1)) {
  int64_t count = 0;
  check(api,
        api.cudnnBackendGetAttribute(descriptor, attribute.name, attribute.type, std::ssize(room),
                                     &count, static_cast<void*>(room.data())));
  room.resize(std::min<size_t>(count, room.size()));
  return room;
}

std::vector<Descriptor> childrenOf(const Api& api, void* descriptor, Attribute<void*> attribute,
                                   int kind, size_t most) {
  std::vector<Descriptor> children;
  std::vector<void*> room(most);
  for (void*& raw : room) raw = children.emplace_back(Draft(api, kind).release()).get();
  children.erase(children.begin() + std::ssize(get(api, descriptor, attribute, room)),
                 children.end());
  return children;
}

/// Such as "41 2=0 13=1". cuDNN lists the knobs in no particular order.
std::string nameOf(const Api& api, void* engine, void* config) {
  std::map<int, int64_t> knobs;
  for (const Descriptor& knob : childrenOf(api, config, kConfigKnobs, kKnob, kMostItems)) {
    knobs[get(api, knob.get(), kKnobType).at(0)] = get(api, knob.get(), kKnobValue).at(0);
  }
  std::string name = concat(get(api, engine, kEngineIndex).at(0));
  for (const auto& [type, value] : knobs) name += concat(" ", type, "=", value);
  return name;
}

}  // namespace

class Graph::Executable final : public Plan {
 public:
  Executable(std::shared_ptr<const Graph> graph, const Engine& engine, Handle plan, size_t bytes)
      : Plan(bytes), graph_(std::move(graph)), config_(engine.config), plan_(std::move(plan)) {}

  void run(const Operands& operands, void* stream) const override {
    const Api& api = graph_->session_.api;
    std::vector<int64_t> ids;
    std::vector<const void*> addresses;
    for (const auto& [id, source] : graph_->sources_) {
      ids.push_back(id);
      addresses.push_back(source(operands));
    }
    for (const auto& [id, value] : graph_->scalars_) {
      ids.push_back(id);
      addresses.push_back(&value);
    }
    const Descriptor pack = Draft(api, kVariantPack)
                                .set(kPackIds, ids)
                                .set(kPackAddresses, addresses)
                                .set(kPackWorkspace, operands.workspace)
                                .finish();
    void* handle = graph_->session_.handle.get();
    check(api, api.cudnnSetStream(handle, stream));
    check(api, api.cudnnBackendExecute(handle, plan_.get(), pack.get()));
  }

 private:
  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<void> config_;
  /// It may own code on the device.
  Handle plan_;
};

int dtypeOf(int64_t dtype) {
  switch (dtype) {
    case AOTC__FORMAT__DTYPE__FLOAT16: return kFloat16;
    case AOTC__FORMAT__DTYPE__BFLOAT16: return kBFloat16;
    case AOTC__FORMAT__DTYPE__FLOAT32: return kFloat32;
    case AOTC__FORMAT__DTYPE__FLOAT64: return kFloat64;
    default: decline("cuDNN does not take this dtype");
  }
}

void checkAligned(const Operands& o) {
  for (const void* address : {static_cast<const void*>(o.result), o.lhs, o.rhs, o.bias, o.addend}) {
    if (alignmentOf(address) < kAlignment) decline("an operand is not aligned to 16 bytes");
  }
}

Graph::Tensor Graph::describe(int64_t id, int dtype, const Sizes& sizes, const Sizes& strides,
                              bool isVirtual, bool isByValue) {
  return {keep(Draft(session_.api, kTensor)
                   .set(kTensorId, id)
                   .set(kTensorDtype, dtype)
                   .set(kTensorSizes, sizes)
                   .set(kTensorStrides, strides)
                   .set(kTensorAlignment, kAlignment)
                   .set(kTensorIsVirtual, isVirtual)
                   .set(kTensorIsByValue, isByValue)
                   .finish()),
          sizes, strides};
}

Graph::Tensor Graph::operand(Source source, int dtype, const Sizes& sizes, const Sizes& strides) {
  sources_[++lastId_] = source;
  return describe(lastId_, dtype, sizes, strides, false, false);
}

Graph::Tensor Graph::temporary(int dtype, const Sizes& sizes, const Sizes& strides) {
  return describe(++lastId_, dtype, sizes, strides, true, false);
}

Graph::Tensor Graph::scalar(float value, size_t rank) {
  scalars_[++lastId_] = value;
  return describe(lastId_, kFloat32, Sizes(rank, 1), Sizes(rank, 1), false, true);
}

Graph::Tensor Graph::convolve(const Tensor& result, const Tensor& image, const Tensor& filter,
                              int sums, const Sizes& stride, const Sizes& padding,
                              const Sizes& dilation) {
  void* kind = keep(Draft(session_.api, kConvolution)
                        .set(kConvolutionDtype, sums)
                        .set(kConvolutionMode, kCrossCorrelation)
                        .set(kConvolutionRank, std::ssize(stride))
                        .set(kConvolutionStride, stride)
                        .set(kConvolutionPaddingBefore, padding)
                        .set(kConvolutionPaddingAfter, padding)
                        .set(kConvolutionDilation, dilation)
                        .finish());
  Draft node(session_.api, kConvolutionNode);
  node.set(kConvolutionKind, kind)
      .set(kConvolutionX, image.descriptor)
      .set(kConvolutionW, filter.descriptor)
      .set(kConvolutionY, result.descriptor);
  if (sums == kFloat64) {
    node.set(kConvolutionAlpha64, 1.0).set(kConvolutionBeta64, 0.0);
  } else {
    node.set(kConvolutionAlpha, 1.0F).set(kConvolutionBeta, 0.0F);
  }
  nodes_.push_back(keep(node.finish()));
  return result;
}

Graph::Tensor Graph::map(const Tensor& result, int mode, const std::vector<Tensor>& operands,
                         int arithmetic, std::optional<int64_t> axis) {
  Draft kind(session_.api, kPointwise);
  kind.set(kPointwiseMode, mode).set(kPointwiseDtype, arithmetic);
  if (mode == kRelu) kind.set(kPointwiseNan, kPropagateNan);
  if (axis) kind.set(kPointwiseAxis, *axis);
  Draft node(session_.api, kPointwiseNode);
  node.set(kPointwiseKind, keep(kind.finish())).set(kPointwiseY, result.descriptor);
  constexpr std::array kPlaces = {kPointwiseX, kPointwiseB, kPointwiseT};
  for (size_t i = 0; i < operands.size(); ++i) node.set(kPlaces.at(i), operands[i].descriptor);
  nodes_.push_back(keep(node.finish()));
  return result;
}

Graph::Tensor Graph::multiply(const Tensor& result, const Tensor& lhs, const Tensor& rhs) {
  void* kind = keep(Draft(session_.api, kMatmul).set(kMatmulDtype, kFloat32).finish());
  nodes_.push_back(keep(Draft(session_.api, kMatmulNode)
                            .set(kMatmulKind, kind)
                            .set(kMatmulA, lhs.descriptor)
                            .set(kMatmulB, rhs.descriptor)
                            .set(kMatmulC, result.descriptor)
                            .finish()));
  return result;
}

Graph::Tensor Graph::reduce(const Tensor& result, int mode, const Tensor& operand) {
  void* kind = keep(Draft(session_.api, kReduction)
                        .set(kReductionMode, mode)
                        .set(kReductionDtype, kFloat32)
                        .finish());
  nodes_.push_back(keep(Draft(session_.api, kReductionNode)
                            .set(kReductionKind, kind)
                            .set(kReductionX, operand.descriptor)
                            .set(kReductionY, result.descriptor)
                            .finish()));
  return result;
}

std::vector<Engine> Graph::rank(int heuristic) {
  const Api& api = session_.api;
  if (whole_ == nullptr) {
    whole_ = keep(Draft(api, kGraph)
                      .set(kGraphHandle, session_.handle.get())
                      .set(kGraphNodes, nodes_)
                      .finish());
  }
  void* ranking = keep(
      Draft(api, kHeuristic).set(kHeuristicGraph, whole_).set(kHeuristicMode, heuristic).finish());
  std::vector<Engine> engines;
  for (Descriptor& config : childrenOf(api, ranking, kHeuristicResults, kConfig, kMostItems)) {
    const std::vector<Descriptor> engine = childrenOf(api, config.get(), kConfigEngine, kEngine, 1);
    const auto notesOf = [&](Attribute<int> kind) {
      return get(api, engine.at(0).get(), kind, std::vector<int>(kMostItems));
    };
    // Any other note, even of a later version, tells of some loss.
    const auto isHarmless = [](int note) {
      return note == kNoteTensorCore || note == kNoteStrictNan;
    };
    const std::vector<int> notes = notesOf(kEngineNumericalNotes);
    if (!std::ranges::all_of(notes, isHarmless)) continue;
    std::string name = nameOf(api, engine[0].get(), config.get());
    engines.push_back({std::move(name), std::move(config),
                       std::ranges::count(notes, kNoteTensorCore) != 0,
                       std::ranges::count(notesOf(kEngineBehaviorNotes), kNoteCompiled) != 0});
  }
  return engines;
}

std::unique_ptr<Plan> Graph::build(const Engine& engine) const {
  const Api& api = session_.api;
  Descriptor made = Draft(api, kPlan)
                        .set(kPlanHandle, session_.handle.get())
                        .set(kPlanConfig, engine.config.get())
                        .finish();
  Handle plan = session_.device.own(made.release(), api.cudnnBackendDestroyDescriptor);
  const int64_t bytes = get(api, plan.get(), kPlanWorkspaceBytes).at(0);
  if (bytes > kMaxWorkspace) decline("cuDNN needs a workspace of over 1 GiB for it");
  return std::make_unique<Executable>(shared_from_this(), engine, std::move(plan), bytes);
}

Api open(const Device& /*device*/, std::span<const std::filesystem::path> folders) {
  const SharedObject library("AOTC_CUDNN", std::array{"libcudnn.so.9"}, folders);
  Api api{};
#define AOTC_REQUIRE(name, ...) library.require(#name, api.name);
  AOTC_REQUIRE(cudnnGetVersion, )
  AOTC_REQUIRE(cudnnGetErrorString, )
  AOTC_CUDNN_FUNCTIONS(AOTC_REQUIRE)
#undef AOTC_REQUIRE
  return api;
}

Handle start(const Api& api, const Device& device) {
  void* handle = nullptr;
  check(api, api.cudnnCreate(&handle));
  return device.own(new Session{api, device, device.own(handle, api.cudnnDestroy)}, [](void* raw) {
    delete static_cast<Session*>(raw);
    return kSuccess;
  });
}

}  // namespace aotc::loader::cuda::dnn
