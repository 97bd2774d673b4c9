#include <algorithm>
#include <array>

#include "loader/cuda/plan.h"
#include "loader/cuda/shared_object.h"
#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda::dnn {
namespace {

constexpr size_t kMaxWorkspace = size_t{1} << 30;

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

struct Arithmetic {
  int type;
  int sums;
  int math;
};

Arithmetic arithmeticOf(const aotc_abi_product& product) {
  if (product.result_dtype != product.dtype) decline("its result has a dtype of its own");
  switch (product.dtype) {
    case AOTC__FORMAT__DTYPE__FLOAT16: return {kFloat16, kFloat32, kTensorOpMath};
    case AOTC__FORMAT__DTYPE__BFLOAT16: return {kBFloat16, kFloat32, kTensorOpMath};
    case AOTC__FORMAT__DTYPE__FLOAT32:
      return {kFloat32, kFloat32, product.tf32 != 0 ? kDefaultMath : kFmaMath};
    case AOTC__FORMAT__DTYPE__FLOAT64: return {kFloat64, kFloat64, kDefaultMath};
    default: decline("cuDNN does not convolve this dtype");
  }
}

/// cuDNN pads both sides alike, counts in 32 bits, and assumes whole vectors.
void checkExpressible(const aotc_abi_convolution& c) {
  const aotc_abi_product& p = c.product;
  for (const void* address : {static_cast<const void*>(p.result), p.lhs, p.rhs, p.bias, p.addend}) {
    if (alignmentOf(address) < 16) decline("an operand is not aligned to 16 bytes");
  }
  for (int d = 0; d < 3; ++d) {
    if (std::max({c.padding[d], c.stride[d], c.dilation[d]}) > INT32_MAX / 4) {
      decline("its padding, stride or dilation is too large");
    }
    const int64_t slack = c.image[d] + 2 * c.padding[d] - c.dilation[d] * (c.window[d] - 1) - 1;
    if (c.padding[d] < 0 || slack < 0 || slack / c.stride[d] + 1 != c.places[d]) {
      decline("its padding is uneven or negative");
    }
  }
  const auto count = [](int64_t items, int64_t channels, const int64_t* sizes) {
    return items * channels * sizes[0] * sizes[1] * sizes[2];
  };
  if (std::max({count(c.batch, c.inputs, c.image), count(c.batch, c.outputs, c.places),
                count(c.outputs, c.inputs / c.groups, c.window)}) > INT32_MAX) {
    decline("an operand or the result has 2^31 elements or more");
  }
}

/// Whether the convolution's own kernel adds the bias and the addend. ReLU always takes a pass of
/// its own, since only that is documented to keep NaN.
enum class Fusion : uint8_t { Sums, None };

/// What the plans for a shape share.
class Problem {
 public:
  Problem(const Api& api, void* handle, const aotc_abi_convolution& c, Arithmetic arithmetic)
      : api_(api),
        handle_(handle),
        dtype_(c.product.dtype),
        arithmetic_(arithmetic),
        hasRelu_(c.relu != 0),
        rank_(c.image[0] == 1 && c.window[0] == 1 && c.padding[0] == 0 ? 2 : 3),
        x_(makeTensor(sizesOf(c.batch, c.inputs, c.image))),
        y_(makeTensor(sizesOf(c.batch, c.outputs, c.places))),
        bias_(makeBias(c.outputs)),
        filter_(makeFilter(sizesOf(c.outputs, c.inputs / c.groups, c.window))),
        convolution_(makeConvolution(c)),
        relu_(makeActivation(kRelu)),
        identity_(makeActivation(kIdentity)) {}

  struct Choice {
    int algorithm;
    size_t workspaceBytes;
  };

  /// Only those that sum the products as they are: FFT and Winograd are less exact, and spread NaN.
  std::vector<Choice> rank() const {
    // An algorithm may be listed both with and without tensor cores.
    std::vector<Performance> listed(2 * kAlgorithmCount);
    int found = 0;
    check(api_, api_.cudnnGetConvolutionForwardAlgorithm_v7(handle_, x_.get(), filter_.get(),
                                                            convolution_.get(), y_.get(),
                                                            listed.size(), &found, listed.data()));
    listed.resize(found);
    std::vector<Choice> choices;
    for (const Performance& item : listed) {
      const int algorithm = item.algo;
      const bool isExact =
          algorithm == kImplicitGemm || algorithm == kImplicitPrecompGemm || algorithm == kGemm;
      if (item.status != kSuccess || !isExact ||
          std::ranges::count(choices, algorithm, &Choice::algorithm) != 0) {
        continue;
      }
      size_t bytes = 0;
      const int status = api_.cudnnGetConvolutionForwardWorkspaceSize(
          handle_, x_.get(), filter_.get(), convolution_.get(), y_.get(), algorithm, &bytes);
      if (status == kSuccess && bytes <= kMaxWorkspace) choices.push_back({algorithm, bytes});
    }
    return choices;
  }

  void run(Choice choice, Fusion fusion, const Operands& o, void* stream) const {
    const void* one = scalarOf(true, dtype_);
    const void* zero = scalarOf(false, dtype_);
    void* y = y_.get();
    check(api_, api_.cudnnSetStream(handle_, stream));
    if (fusion == Fusion::None) {
      check(api_, api_.cudnnConvolutionForward(handle_, one, x_.get(), o.lhs, filter_.get(), o.rhs,
                                               convolution_.get(), choice.algorithm, o.workspace,
                                               choice.workspaceBytes, zero, y, o.result));
      for (const auto& [tensor, data] : {std::pair(bias_.get(), o.bias), std::pair(y, o.addend)}) {
        if (data == nullptr) continue;
        check(api_, api_.cudnnAddTensor(handle_, one, tensor, data, one, y, o.result));
      }
    } else {
      const bool adds = o.addend != nullptr;
      check(api_,
            api_.cudnnConvolutionBiasActivationForward(
                handle_, one, x_.get(), o.lhs, filter_.get(), o.rhs, convolution_.get(),
                choice.algorithm, o.workspace, choice.workspaceBytes, adds ? one : zero, y,
                adds ? o.addend : o.result, bias_.get(), o.bias, identity_.get(), y, o.result));
    }
    if (hasRelu_) {
      check(api_,
            api_.cudnnActivationForward(handle_, relu_.get(), one, y, o.result, zero, y, o.result));
    }
  }

 private:
  std::vector<int> spatial(const int64_t* values) const { return {values + 3 - rank_, values + 3}; }

  /// cuDNN lists channels second, however they lie.
  std::vector<int> sizesOf(int64_t count, int64_t channels, const int64_t* values) const {
    std::vector<int> sizes = spatial(values);
    sizes.insert(sizes.begin(), {static_cast<int>(count), static_cast<int>(channels)});
    return sizes;
  }

  Descriptor make(int (*create)(void**), int (*destroy)(void*)) const {
    void* raw = nullptr;
    check(api_, create(&raw));
    return {raw, destroy};
  }

  Descriptor makeTensor(const std::vector<int>& sizes) const {
    std::vector<int> strides(sizes.size(), 1);
    int stride = sizes[1];
    for (size_t d = sizes.size() - 1; d >= 2; stride *= sizes[d--]) strides[d] = stride;
    strides[0] = stride;
    Descriptor tensor = make(api_.cudnnCreateTensorDescriptor, api_.cudnnDestroyTensorDescriptor);
    check(api_, api_.cudnnSetTensorNdDescriptor(tensor.get(), arithmetic_.type, sizes.size(),
                                                sizes.data(), strides.data()));
    return tensor;
  }

  Descriptor makeBias(int64_t channels) const {
    constexpr std::array<int64_t, 3> kOnes = {1, 1, 1};
    return makeTensor(sizesOf(1, channels, kOnes.data()));
  }

  Descriptor makeFilter(const std::vector<int>& sizes) const {
    Descriptor filter = make(api_.cudnnCreateFilterDescriptor, api_.cudnnDestroyFilterDescriptor);
    check(api_, api_.cudnnSetFilterNdDescriptor(filter.get(), arithmetic_.type, kChannelsLast,
                                                sizes.size(), sizes.data()));
    return filter;
  }

  Descriptor makeConvolution(const aotc_abi_convolution& c) const {
    Descriptor convolution =
        make(api_.cudnnCreateConvolutionDescriptor, api_.cudnnDestroyConvolutionDescriptor);
    void* raw = convolution.get();
    check(api_, api_.cudnnSetConvolutionNdDescriptor(
                    raw, rank_, spatial(c.padding).data(), spatial(c.stride).data(),
                    spatial(c.dilation).data(), kCrossCorrelation, arithmetic_.sums));
    check(api_, api_.cudnnSetConvolutionGroupCount(raw, static_cast<int>(c.groups)));
    check(api_, api_.cudnnSetConvolutionMathType(raw, arithmetic_.math));
    return convolution;
  }

  Descriptor makeActivation(int mode) const {
    Descriptor activation =
        make(api_.cudnnCreateActivationDescriptor, api_.cudnnDestroyActivationDescriptor);
    check(api_, api_.cudnnSetActivationDescriptor(activation.get(), mode, kPropagateNan, 0));
    return activation;
  }

  const Api& api_;
  void* handle_;
  int64_t dtype_;
  Arithmetic arithmetic_;
  bool hasRelu_;
  /// Of the image. cuDNN has no convolution in one dimension.
  int rank_;
  Descriptor x_, y_, bias_, filter_, convolution_, relu_, identity_;
};

class Convolution final : public Plan {
 public:
  Convolution(std::shared_ptr<const Problem> problem, Problem::Choice choice, Fusion fusion)
      : Plan(choice.workspaceBytes),
        problem_(std::move(problem)),
        choice_(choice),
        fusion_(fusion) {}

  void run(const Operands& operands, void* stream) const override {
    problem_->run(choice_, fusion_, operands, stream);
  }

 private:
  std::shared_ptr<const Problem> problem_;
  Problem::Choice choice_;
  Fusion fusion_;
};

}  // namespace

Api open(const Device& /*device*/, std::span<const std::filesystem::path> folders) {
  const SharedObject library("AOTC_CUDNN", std::array{"libcudnn.so.9"}, folders);
  Api api{};
#define AOTC_REQUIRE(name, ...) library.require(#name, api.name);
  AOTC_REQUIRE(cudnnGetErrorString, )
  AOTC_CUDNN_FUNCTIONS(AOTC_REQUIRE)
#undef AOTC_REQUIRE
  return api;
}

Handle start(const Api& api, const Device& device) {
  void* handle = nullptr;
  check(api, api.cudnnCreate(&handle));
  return device.own(handle, api.cudnnDestroy);
}

Plans propose(const Api& api, void* handle, const aotc_abi_convolution& convolution) {
  const Arithmetic arithmetic = arithmeticOf(convolution.product);
  checkExpressible(convolution);
  const auto problem = std::make_shared<Problem>(api, handle, convolution, arithmetic);
  Plans plans;
  // A fast algorithm gains more than fusion does.
  for (const Problem::Choice choice : problem->rank()) {
    const auto add = [&](Fusion fusion) {
      plans.push_back(std::make_unique<Convolution>(problem, choice, fusion));
    };
    // The only algorithm that is documented to fuse with no activation.
    if (convolution.product.bias != nullptr && choice.algorithm == kImplicitPrecompGemm) {
      add(Fusion::Sums);
    }
    add(Fusion::None);
  }
  if (plans.empty()) decline("cuDNN has no exact algorithm for it");
  return plans;
}

}  // namespace aotc::loader::cuda::dnn
