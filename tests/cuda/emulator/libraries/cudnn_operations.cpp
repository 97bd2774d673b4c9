// Evaluates a graph node by node. Values are row-major, but those of a convolution channels-last.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cuda/emulator/floats.h"
#include "tests/cuda/emulator/libraries/cudnn.h"

namespace emulator::dnn {
namespace {

using Sizes = std::vector<int64_t>;

const Sizes& sizesOf(const Descriptor& tensor) {
  return tensor.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS);
}
int64_t typeOf(const Descriptor& tensor) { return tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE); }
int64_t idOf(const Descriptor& tensor) { return tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID); }
int64_t countOf(const Descriptor& tensor) { return View{.sizes = sizesOf(tensor)}.count(); }

View viewOf(const Descriptor& tensor, int64_t address = 0) {
  View view{reinterpret_cast<const void*>(address), Dtype::Float32, sizesOf(tensor),
            tensor.numbers(CUDNN_ATTR_TENSOR_STRIDES)};
  switch (typeOf(tensor)) {
    case CUDNN_DATA_HALF: view.dtype = Dtype::Float16; break;
    case CUDNN_DATA_BFLOAT16: view.dtype = Dtype::BFloat16; break;
    case CUDNN_DATA_DOUBLE: view.dtype = Dtype::Float64; break;
    default: require(typeOf(tensor) == CUDNN_DATA_FLOAT, kUnsupported, "this type is not emulated");
  }
  return view;
}

/// Moves a tensor's channels to the end, and gives it three dimensions of space.
View channelsLast(View view) {
  for (Sizes* values : {&view.sizes, &view.strides}) {
    std::rotate(values->begin() + 1, values->begin() + 2, values->end());
    values->insert(values->begin() + 1, 5 - values->size(), 1);
  }
  return view;
}

struct Convolution {
  explicit Convolution(const Descriptor& node)
      : kind(node.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC)),
        x(node.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
        w(node.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)),
        y(node.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)),
        padding(kind.numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)),
        stride(kind.numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)),
        dilation(kind.numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS)) {}

  /// Where in the image a tap of the window falls, for one place of the result; or -1, in the
  /// padding.
  int64_t pixelOf(const View& image, const View& filter, const View& result, int64_t place,
                  int64_t tap) const {
    int64_t pixel = 0, scale = 1;
    for (int64_t axis = 3, index = std::ssize(stride) - 1; index >= 0; --axis, --index) {
      const int64_t at = place % result.sizes[axis] * stride[index] +
                         tap % filter.sizes[axis] * dilation[index] - padding[index];
      if (at < 0 || at >= image.sizes[axis]) return -1;
      pixel += at * scale;
      scale *= image.sizes[axis];
      place /= result.sizes[axis];
      tap /= filter.sizes[axis];
    }
    return place * scale + pixel;
  }

  const Descriptor &kind, &x, &w, &y;
  const Sizes &padding, &stride, &dilation;
};

void checkConvolution(const Descriptor& node) {
  const Convolution c(node);
  const Sizes &x = sizesOf(c.x), &w = sizesOf(c.w), &y = sizesOf(c.y);
  const size_t rank = c.kind.number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) + 2;
  require(x.size() == rank && w.size() == rank && y.size() == rank && rank >= 4 && rank <= 5,
          kBadParameter, "the ranks differ, or are not 4 or 5");
  require(typeOf(c.x) == typeOf(c.w), kBadParameter, "the types differ");
  require(c.kind.number(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) ==
                  (typeOf(c.x) == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) &&
              c.kind.number(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
              c.kind.numbers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) == c.padding &&
              node.number(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA) == 1 &&
              node.number(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA) == 0,
          kUnsupported, "only a plain, evenly padded correlation in full precision is emulated");
  require(x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0 && y[0] == x[0] && y[1] == w[0],
          kBadParameter, "the batch, the channels or the groups do not match");
  for (size_t axis = 2; axis < rank; ++axis) {
    const int64_t room =
        x[axis] + 2 * c.padding.at(axis - 2) - (w[axis] - 1) * c.dilation.at(axis - 2) - 1;
    require(room >= 0 && y[axis] == room / c.stride.at(axis - 2) + 1, kBadParameter,
            "the output does not have the size that the convolution gives");
  }
}

void checkMatmul(const Descriptor& node) {
  const Sizes &a = sizesOf(node.child(CUDNN_ATTR_OPERATION_MATMUL_ADESC)),
              &b = sizesOf(node.child(CUDNN_ATTR_OPERATION_MATMUL_BDESC)),
              &c = sizesOf(node.child(CUDNN_ATTR_OPERATION_MATMUL_CDESC));
  require(a.size() == 4 && b.size() == 4 && a[0] == b[0] && a[1] % b[1] == 0 && a[3] == b[2] &&
              c == Sizes{a[0], a[1], a[2], b[3]},
          kBadParameter, "the sizes of a matmul do not match");
}

/// Where the tensors of one run are. A scalar is read at once.
struct Bindings {
  std::map<int64_t, View> stored;
  std::map<int64_t, float> scalars;
};

template <class T>
class Evaluation {
 public:
  using Values = std::vector<T>;

  Evaluation(int device, const Bindings& bindings, Flaws flaws)
      : device_(device), bindings_(bindings), flaws_(flaws) {}

  void run(const Descriptor& node) {
    switch (node.kind) {
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return map(node);
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return multiply(node);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce(node);
      default: return convolve(Convolution(node));
    }
  }

 private:
  View ordered(const View& view) const { return isChannelsLast_ ? channelsLast(view) : view; }

  /// Repeated along the dimensions that only `like` has. A virtual tensor may lack only the last.
  Values load(const Descriptor& tensor, const Descriptor& like) const {
    const int64_t id = idOf(tensor);
    if (bindings_.scalars.contains(id)) return Values(countOf(like), bindings_.scalars.at(id));
    if (!bindings_.stored.contains(id)) {
      const Values& own = temporaries_.at(id);
      Values all(countOf(like));
      const size_t repeats = all.size() / own.size();
      for (size_t i = 0; i < own.size(); ++i) std::fill_n(&all[i * repeats], repeats, own[i]);
      return all;
    }
    View view = bindings_.stored.at(id);
    for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
      if (view.sizes[axis] == 1) view.strides[axis] = 0;
    }
    view.sizes = sizesOf(like);
    return read<T>(device_, ordered(view));
  }

  void store(const Descriptor& tensor, Values values) {
    if (bindings_.stored.contains(idOf(tensor))) {
      return write(device_, ordered(bindings_.stored.at(idOf(tensor))), values);
    }
    if (typeOf(tensor) == CUDNN_DATA_HALF) {
      for (T& x : values) x = Half::widen(Half::narrow(x));
    } else if (typeOf(tensor) == CUDNN_DATA_BFLOAT16) {
      for (T& x : values) x = BFloat::widen(BFloat::narrow(x));
    }
    temporaries_[idOf(tensor)] = std::move(values);
  }

  void convolve(const Convolution& c) {
    isChannelsLast_ = true;
    const View x = channelsLast(bindings_.stored.at(idOf(c.x))),
               w = channelsLast(bindings_.stored.at(idOf(c.w))), y = channelsLast(viewOf(c.y));
    const int64_t inputs = w.sizes[4], groups = x.sizes[4] / inputs, outputs = w.sizes[0] / groups;
    const int64_t taps = w.sizes[1] * w.sizes[2] * w.sizes[3];
    // As [group, window..., input, output].
    View weights = w;
    weights.sizes[0] = groups;
    weights.sizes.push_back(outputs);
    weights.strides.push_back(w.strides[0]);
    weights.strides[0] *= outputs;

    const Values image = read<T>(device_, x, flaws_.roundsToTf32),
                 filter = read<T>(device_, weights, flaws_.roundsToTf32);
    const Values padding(groups * inputs);
    Values result(y.count());
    for (int64_t place = 0; place < y.count() / y.sizes[4]; ++place) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t pixel = c.pixelOf(x, w, y, place, tap);
        const T* channels = pixel < 0 ? padding.data() : &image[pixel * groups * inputs];
        for (int64_t group = 0; group < groups; ++group) {
          addProduct(&result[(place * groups + group) * outputs], channels + group * inputs,
                     &filter[(group * taps + tap) * inputs * outputs], inputs, outputs);
        }
      }
    }
    if (flaws_.isInexact) {
      for (T& value : result) value *= T{1.125};
    }
    store(c.y, std::move(result));
  }

  T relu(T x) const {
    if (flaws_.clipsInfinity && x == INFINITY) return 65504;
    return x > 0 || (std::isnan(x) && !flaws_.losesNan) ? x : 0;
  }

  void map(const Descriptor& node) {
    const Descriptor& kind = node.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const Descriptor& y = node.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const auto operand = [&](int name) {
      return node.has(name) ? load(node.child(name), y) : Values();
    };
    Values x = operand(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const Values b = operand(CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
                 t = operand(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    const auto each = [&](const auto& element) {
      for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<T>(element(i));
      store(y, std::move(x));
    };
    switch (kind.number(CUDNN_ATTR_POINTWISE_MODE)) {
      case CUDNN_POINTWISE_ADD: return each([&](size_t i) { return x[i] + b[i]; });
      case CUDNN_POINTWISE_SUB: return each([&](size_t i) { return x[i] - b[i]; });
      case CUDNN_POINTWISE_MUL: return each([&](size_t i) { return x[i] * b[i]; });
      case CUDNN_POINTWISE_DIV: return each([&](size_t i) { return x[i] / b[i]; });
      case CUDNN_POINTWISE_EXP: return each([&](size_t i) { return std::exp(x[i]); });
      case CUDNN_POINTWISE_LOG: return each([&](size_t i) { return std::log(x[i]); });
      case CUDNN_POINTWISE_RELU_FWD: return each([&](size_t i) { return relu(x[i]); });
      case CUDNN_POINTWISE_CMP_GE: return each([&](size_t i) { return x[i] >= b[i]; });
      case CUDNN_POINTWISE_BINARY_SELECT:
        return each([&](size_t i) { return t[i] != 0 ? x[i] : b[i]; });
      default: {
        const auto size = sizesOf(y).begin() + kind.number(CUDNN_ATTR_POINTWISE_AXIS);
        const int64_t step = View{.sizes = {size + 1, sizesOf(y).end()}}.count();
        return each([&](size_t i) { return i / step % *size; });
      }
    }
  }

  void multiply(const Descriptor& node) {
    const Descriptor &a = node.child(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                     &b = node.child(CUDNN_ATTR_OPERATION_MATMUL_BDESC),
                     &c = node.child(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    const Values lhs = load(a, a), rhs = load(b, b);
    const int64_t depth = sizesOf(b)[2], columns = sizesOf(b)[3];
    const int64_t rowsOfMatrix = sizesOf(a)[1] / sizesOf(b)[1] * sizesOf(a)[2];
    Values result(countOf(c));
    for (int64_t row = 0; row < std::ssize(result) / columns; ++row) {
      addProduct(&result[row * columns], &lhs[row * depth],
                 &rhs[row / rowsOfMatrix * depth * columns], depth, columns);
    }
    store(c, std::move(result));
  }

  /// Along the last dimension.
  void reduce(const Descriptor& node) {
    const Descriptor &x = node.child(CUDNN_ATTR_OPERATION_REDUCTION_XDESC),
                     &y = node.child(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    const bool adds =
        node.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC).number(CUDNN_ATTR_REDUCTION_OPERATOR) ==
        CUDNN_REDUCE_TENSOR_ADD;
    const Values terms = load(x, x);
    const int64_t length = sizesOf(x).back();
    Values result;
    for (auto row = terms.begin(); row != terms.end(); row += length) {
      result.push_back(adds ? std::accumulate(row, row + length, T{0})
                            : *std::max_element(row, row + length));
    }
    store(y, std::move(result));
  }

  int device_;
  const Bindings& bindings_;
  Flaws flaws_;
  bool isChannelsLast_ = false;
  std::map<int64_t, Values> temporaries_;
};

template <class T>
void evaluate(int device, const Nodes& nodes, const Bindings& bindings, Flaws flaws) {
  Evaluation<T> evaluation(device, bindings, flaws);
  for (const auto& node : nodes) evaluation.run(*node);
}

}  // namespace

void checkNode(const Descriptor& node) {
  if (node.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) checkConvolution(node);
  if (node.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) checkMatmul(node);
}

std::function<void(int)> prepare(const Nodes& nodes, const std::map<int64_t, int64_t>& addresses,
                                 Flaws flaws) {
  Bindings bindings;
  int64_t result = 0;
  const auto bind = [&](int name, const Descriptor& tensor) {
    if (tensor.kind != CUDNN_BACKEND_TENSOR_DESCRIPTOR ||
        isFlagged(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL)) {
      return;
    }
    const int64_t id = idOf(tensor);
    require(addresses.contains(id) && addresses.at(id) != 0, kBadParameter, "a tensor is null");
    if (isFlagged(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
      bindings.scalars[id] = *reinterpret_cast<const float*>(addresses.at(id));
      return;
    }
    require(addresses.at(id) % tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
            CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "a tensor is less aligned than was said");
    bindings.stored[id] = viewOf(tensor, addresses.at(id));
    if (name == CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y ||
        name == CUDNN_ATTR_OPERATION_POINTWISE_YDESC || name == CUDNN_ATTR_OPERATION_MATMUL_CDESC) {
      result = id;
    }
  };
  for (const auto& node : nodes) {
    for (const auto& [name, attribute] : node->attributes) {
      for (const auto& child : attribute.children) bind(name, *child);
    }
  }
  for (const auto& [id, view] : bindings.stored) {
    require(id == result || !view.overlaps(bindings.stored.at(result)), kBadParameter,
            "the result overlaps an operand");
  }
  const bool isDouble = bindings.stored.at(result).dtype == Dtype::Float64;
  return [=](int device) {
    (isDouble ? evaluate<double> : evaluate<float>)(device, nodes, bindings, flaws);
  };
}

}  // namespace emulator::dnn
