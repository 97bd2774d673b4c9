#include <algorithm>
#include <cmath>

#include "tests/cuda/emulator/libraries/cudnn.h"

namespace emulator::dnn {
namespace {

constexpr auto kPrecomputed = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
constexpr auto kImplicit = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;

View bound(View view, const void* address) {
  require(address && !view.sizes.empty(), kBadParameter,
          "a tensor is null, or was never described");
  view.address = address;
  return view;
}

/// A factor is a double for tensors of that type, and otherwise a float.
double factor(const void* pointer, const View& of) {
  require(pointer != nullptr, kBadParameter, "a factor is null");
  return of.dtype == Dtype::Float64 ? *static_cast<const double*>(pointer)
                                    : *static_cast<const float*>(pointer);
}

View broadcast(View view, const View& like) {
  require(view.sizes.size() == like.sizes.size() && view.dtype == like.dtype, kBadParameter,
          "the tensors differ in rank or type");
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    if (view.sizes[axis] == like.sizes[axis]) continue;
    require(view.sizes[axis] == 1, kBadParameter, "the sizes do not match");
    view.sizes[axis] = like.sizes[axis];
    view.strides[axis] = 0;
  }
  return view;
}

/// Moves a tensor's channels to the end, and gives it three dimensions of space.
View channelsLast(View view) {
  for (std::vector<int64_t>* values : {&view.sizes, &view.strides}) {
    std::rotate(values->begin() + 1, values->begin() + 2, values->end());
    values->insert(values->begin() + 1, 5 - values->size(), 1);
  }
  return view;
}

template <class T>
T activate(const Activation& activation, T x) {
  if (activation.mode == CUDNN_ACTIVATION_IDENTITY) return x;
  return x > 0 || (std::isnan(x) && activation.keepsNan) ? x : 0;
}

/// A tensor that is not read if its factor is 0.
struct Term {
  double factor = 0;
  View view;

  template <class T>
  void addTo(int device, std::vector<T>& sums) const {
    if (factor == 0) return;
    const std::vector<T> values = read<T>(device, channelsLast(view));
    for (size_t index = 0; index < sums.size(); ++index) {
      sums[index] += static_cast<T>(factor) * values[index];
    }
  }
};

/// y = activation(alpha convolution(x, w) + addend + bias).
struct Problem {
  View x, w, y;
  Convolution convolution;
  double alpha = 1;
  Term addend, bias;
  Activation activation{CUDNN_ACTIVATION_IDENTITY};

  size_t workspaceBytes(cudnnConvolutionFwdAlgo_t algorithm) const {
    if (settings.cudnn_declines == 1 || (algorithm != kImplicit && algorithm != kPrecomputed)) {
      fail(kUnsupported);
    }
    return algorithm == kImplicit ? 0 : 1024 + 4 * (w.count() / w.sizes[0]);
  }
};

Problem describe(cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filter,
                 cudnnConvolutionDescriptor_t descriptor, cudnnTensorDescriptor_t output) {
  const Problem problem{tensors[input], filters[filter], tensors[output], convolutions[descriptor]};
  const View &x = problem.x, &w = problem.w, &y = problem.y;
  const Convolution& convolution = problem.convolution;
  const size_t rank = convolution.stride.size() + 2;
  require(x.sizes.size() == rank && w.sizes.size() == rank && y.sizes.size() == rank && rank >= 4,
          kBadParameter, "the ranks differ, or are less than 4");
  require(rank <= 5, kUnsupported, "a convolution has two or three dimensions");
  require(x.dtype == w.dtype && x.dtype == y.dtype, kBadParameter, "the types differ");
  require(convolution.compute == (x.dtype == Dtype::Float64 ? x.dtype : Dtype::Float32),
          kUnsupported, "only sums in float32, or in float64 for that type, are emulated");
  require(x.sizes[1] == w.sizes[1] * convolution.groups && w.sizes[0] % convolution.groups == 0 &&
              y.sizes[0] == x.sizes[0] && y.sizes[1] == w.sizes[0],
          kBadParameter, "the batch, the channels or the groups do not match");
  for (size_t axis = 2; axis < rank; ++axis) {
    const int64_t room = x.sizes[axis] + 2 * int64_t{convolution.padding[axis - 2]} -
                         (w.sizes[axis] - 1) * convolution.dilation[axis - 2] - 1;
    require(room >= 0 && y.sizes[axis] == room / convolution.stride[axis - 2] + 1, kBadParameter,
            "the output does not have the size that the convolution gives");
  }
  return problem;
}

/// Where in the image a tap of the window falls, for one place of the result; or -1, in the
/// padding.
int64_t pixelOf(const Convolution& convolution, const View& x, const View& w, const View& y,
                int64_t place, int64_t tap) {
  int64_t pixel = 0, scale = 1;
  for (int64_t axis = 3, index = std::ssize(convolution.stride) - 1; index >= 0; --axis, --index) {
    int64_t step = tap % w.sizes[axis];
    if (convolution.flipsFilter) step = w.sizes[axis] - 1 - step;
    const int64_t at = place % y.sizes[axis] * convolution.stride[index] +
                       step * convolution.dilation[index] - convolution.padding[index];
    if (at < 0 || at >= x.sizes[axis]) return -1;
    pixel += at * scale;
    scale *= x.sizes[axis];
    place /= y.sizes[axis];
    tap /= w.sizes[axis];
  }
  return place * scale + pixel;
}

template <class T>
void convolve(int device, const Problem& problem) {
  const Convolution& convolution = problem.convolution;
  const View x = channelsLast(problem.x), w = channelsLast(problem.w), y = channelsLast(problem.y);
  const int64_t groups = convolution.groups, inputs = w.sizes[4], outputs = w.sizes[0] / groups;
  const int64_t taps = w.sizes[1] * w.sizes[2] * w.sizes[3];
  // As [group, window..., input, output].
  View weights = w;
  weights.sizes[0] = groups;
  weights.sizes.push_back(outputs);
  weights.strides.push_back(w.strides[0]);
  weights.strides[0] *= outputs;

  // Only CUDNN_FMA_MATH rules out TF32.
  const bool tf32 = convolution.math != CUDNN_FMA_MATH;
  const std::vector<T> image = read<T>(device, x, tf32), filter = read<T>(device, weights, tf32);
  const std::vector<T> padding(groups * inputs);
  std::vector<T> result(y.count());
  for (int64_t place = 0; place < y.count() / y.sizes[4]; ++place) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel = pixelOf(convolution, x, w, y, place, tap);
      const T* channels = pixel < 0 ? padding.data() : &image[pixel * groups * inputs];
      for (int64_t group = 0; group < groups; ++group) {
        addProduct(&result[(place * groups + group) * outputs], channels + group * inputs,
                   &filter[(group * taps + tap) * inputs * outputs], inputs, outputs);
      }
    }
  }
  for (T& value : result) value *= static_cast<T>(problem.alpha);
  problem.addend.addTo(device, result);
  problem.bias.addTo(device, result);
  for (T& value : result) value = activate(problem.activation, value);
  write(device, y, result);
}

void enqueue(cudnnHandle_t handle, void* workspace, size_t bytes, std::function<void(int)> work) {
  enqueueWork(*handles[handle].context, handles[handle].stream, CUDNN_STATUS_EXECUTION_FAILED,
              workspace, bytes, std::move(work));
}

void enqueueConvolution(cudnnHandle_t handle, Problem problem, const void* x, const void* w,
                        const void* y, cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                        size_t bytes) {
  problem.x = bound(problem.x, x);
  problem.w = bound(problem.w, w);
  problem.y = bound(problem.y, y);
  require(!problem.y.overlaps(problem.x) && !problem.y.overlaps(problem.w), kBadParameter,
          "the result overlaps an operand");
  require(bytes >= problem.workspaceBytes(algorithm) && (workspace || !bytes), kBadParameter,
          "the workspace is too small");
  enqueue(handle, workspace, bytes, [=](int device) {
    (problem.x.dtype == Dtype::Float64 ? convolve<double> : convolve<float>)(device, problem);
  });
  ++counters.convolutions;
}

/// y = alpha activation(x) + beta y.
void enqueueBlend(cudnnHandle_t handle, const Activation& activation, const void* alpha,
                  const View& x, const void* beta, const View& y) {
  require(y.sizes.size() <= 5, kUnsupported, "the rank is more than 5");
  enqueue(handle, nullptr, 0,
          [=, scale = factor(alpha, y), old = Term{factor(beta, y), y}](int on) {
            std::vector<double> values = read<double>(on, channelsLast(x));
            for (double& value : values) value = scale * activate(activation, value);
            old.addTo(on, values);
            write(on, channelsLast(y), values);
          });
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y, int wanted, int* found,
    cudnnConvolutionFwdAlgoPerf_t* results) {
  return call([&] {
    handles[handle];
    require(wanted > 0 && results && found, kBadParameter, "there is no room for results");
    ++counters.heuristic_queries;
    const Problem problem = describe(x, w, convolution, y);
    // Those that will not do are listed too, last.
    *found = std::min<int>(wanted, CUDNN_CONVOLUTION_FWD_ALGO_COUNT);
    for (int index = 0; index < *found; ++index) {
      const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(index < 2 ? 1 - index : index);
      const bool works = index < 2 && settings.cudnn_declines != 1;
      results[index] = {algorithm,
                        works ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                        -1,
                        works ? problem.workspaceBytes(algorithm) : 0,
                        CUDNN_DETERMINISTIC,
                        problem.convolution.math};
    }
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return call([&] {
    handles[handle];
    *bytes = describe(x, w, convolution, y).workspaceBytes(algorithm);
  });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t input, const void* x,
                                      cudnnFilterDescriptor_t filter, const void* w,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t workspaceBytes, const void* beta,
                                      cudnnTensorDescriptor_t output, void* y) {
  return call([&] {
    Problem problem = describe(input, filter, convolution, output);
    problem.alpha = factor(alpha, problem.y);
    problem.addend = {factor(beta, problem.y), bound(problem.y, y)};
    enqueueConvolution(handle, problem, x, w, y, algorithm, workspace, workspaceBytes);
  });
}

cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void* alpha1, cudnnTensorDescriptor_t input, const void* x,
    cudnnFilterDescriptor_t filter, const void* w, cudnnConvolutionDescriptor_t convolution,
    cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t workspaceBytes, const void* alpha2,
    cudnnTensorDescriptor_t addend, const void* z, cudnnTensorDescriptor_t biasTensor,
    const void* bias, cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t output,
    void* y) {
  return call([&] {
    Problem problem = describe(input, filter, convolution, output);
    problem.alpha = factor(alpha1, problem.y);
    problem.addend = {factor(alpha2, problem.y), bound(tensors[addend], z)};
    const View &added = problem.addend.view, given = bound(tensors[biasTensor], bias);
    require(added.sizes == problem.y.sizes && added.strides == problem.y.strides &&
                added.dtype == problem.y.dtype,
            kUnsupported, "z is not described as y is");
    require(given.sizes[1] == problem.y.sizes[1] && given.count() == given.sizes[1] &&
                given.strides[1] == 1,
            kUnsupported, "the bias must be one value for each channel, with a stride of 1");
    problem.bias = {1, broadcast(given, problem.y)};
    problem.activation = activations[activation];
    problem.activation.keepsNan = false;  // Nothing promises that a fused ReLU does.
    const bool fuses =
        problem.activation.mode == CUDNN_ACTIVATION_RELU ||
        (problem.activation.mode == CUDNN_ACTIVATION_IDENTITY && algorithm == kPrecomputed);
    if (!fuses || settings.cudnn_declines == 3) fail(kUnsupported);
    enqueueConvolution(handle, problem, x, w, y, algorithm, workspace, workspaceBytes);
  });
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t input,
                             const void* x, const void* beta, cudnnTensorDescriptor_t output,
                             void* y) {
  return call([&] {
    const View result = bound(tensors[output], y);
    enqueueBlend(handle, {CUDNN_ACTIVATION_IDENTITY}, alpha,
                 broadcast(bound(tensors[input], x), result), beta, result);
  });
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t handle, cudnnActivationDescriptor_t activation,
                                     const void* alpha, cudnnTensorDescriptor_t input,
                                     const void* x, const void* beta,
                                     cudnnTensorDescriptor_t output, void* y) {
  return call([&] {
    const View from = bound(tensors[input], x), to = bound(tensors[output], y);
    require(activations[activation].mode == CUDNN_ACTIVATION_RELU, kBadParameter,
            "only ReLU is emulated, and identity is not allowed here");
    require(
        from.sizes == to.sizes && from.dtype == to.dtype && (x != y || from.strides == to.strides),
        kBadParameter, "the tensors do not match");
    enqueueBlend(handle, activations[activation], alpha, from, beta, to);
  });
}

}  // extern "C"
}  // namespace emulator::dnn
