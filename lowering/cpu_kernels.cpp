// Chooses how the CPU does each matmul and convolution.
#include <algorithm>

#include "lowering/contraction.h"
#include "lowering/ops/copies.h"
#include "lowering/passes.h"
#include "lowering/winograd.h"

namespace aotc::lowering {
namespace {

/// Defines the node's result, by a function of its index.
void define(Builder& builder, const Node& node, const ElementFn& element) {
  const Index index = indexOver(builder.graph()[node.results[0]].shape);
  builder.append(computeNode(node.results[0], element(index), node.location));
}

void selectMatmul(Builder& builder, const Node& node) {
  const Tensor a = builder.tensor(node.arg("lhs").get<Value>());
  const Tensor b = builder.tensor(node.arg("rhs").get<Value>());
  const size_t batchRank = b.shape.size() - 2;
  const auto left = [&](const Tensor& x, const Index& i, const Index& k) {
    return x(with(i, i.size() - 1, k[0]));
  };
  const auto right = [&](const Index& i, const Index& k) {
    return b(concat(sliceOf(i, 0, batchRank), {k[0], i.back()}));
  };
  if (a.dtype != DType::F32 || b.size(-1) == 1 || a.size(-1) == 1) {
    return define(builder, node, [&](const Index& i) {
      return reduce(Op::Add, {a.size(-1)},
                    [&](const Index& k) { return left(a, i, k) * right(i, k); });
    });
  }
  const Tensor rows =
      builder.stored(a.shape, rowMajor(a.rank()), [&](const Index& i) { return a(i); });
  const Tensor product =
      emitGemm(builder, {.result = with(a.shape, a.rank() - 1, b.size(-1)),
                         .batch = rowMajor(batchRank),
                         .depth = {a.size(-1)},
                         .lhs = [&](const Index& i, const Index& k) { return left(rows, i, k); },
                         .rhs = right});
  define(builder, node, [&](const Index& i) { return product(i); });
}

constexpr int64_t kWidestWrittenOut = 9;

class Convolution {
 public:
  Convolution(Builder& builder, const Node& node)
      : builder_(builder),
        node_(node),
        input_(builder.tensor(node.arg("input").get<Value>())),
        weight_(builder.tensor(node.arg("weight").get<Value>())),
        stride_(symsOf(node.arg("stride"))),
        padding_(symsOf(node.arg("padding"))),
        dilation_(symsOf(node.arg("dilation"))),
        groups_(node.arg("groups").get<Sym>()),
        kernel_(spatial(weight_.shape)),
        places_(spatial(builder.graph()[node.results[0]].shape)),
        inputsPerGroup_(weight_.size(1)),
        outputsPerGroup_(floorDiv(weight_.size(0), groups_)) {}

  void select(bool weightIsConstant) {
    const bool depthwise = inputsPerGroup_ == 1 && groups_ != 1;
    const Shape ones(kernel_.size(), 1);
    std::optional<ElementFn> chosen;
    if (depthwise || input_.dtype != DType::F32) {
      chosen = direct();
    } else if (weightIsConstant && groups_ == 1 && stride_ == ones && dilation_ == ones) {
      chosen = convolveByWinograd(input_, weight_, padding_, places_);
    }
    const ElementFn sum = chosen ? *chosen : asGemm();
    const Arg& bias = node_.arg("bias");
    define(builder_, node_, [&](const Index& i) {
      return bias.isNone() ? sum(i) : sum(i) + builder_.tensor(bias.get<Value>())({i[1]});
    });
  }

 private:
  static Shape spatial(const Shape& shape) { return sliceOf(shape, 2, shape.size()); }

  /// Where, in the padded input, a tap of the window at `place` lies.
  Index tap(const Index& place, const Index& offset) const {
    Index at;
    for (size_t d = 0; d < place.size(); ++d)
      at.push_back(place[d] * stride_[d] + offset[d] * dilation_[d]);
    return at;
  }

  /// The index into the input, which may lie outside it, of a place in the padded input.
  Index unpadded(const Sym& image, const Sym& channel, Index at) const {
    for (size_t d = 0; d < at.size(); ++d) at[d] = at[d] - padding_[d];
    return concat({image, channel}, at);
  }

  /// Loops over the window, with vectors across the channels.
  ElementFn direct() {
    Order channelsLast = rowMajor(weight_.rank());
    std::ranges::rotate(channelsLast, channelsLast.begin() + 1);
    const Tensor taps =
        builder_.stored(weight_.shape, channelsLast, [&](const Index& i) { return weight_(i); });
    return [this, taps](const Index& i) {
      const Shape window = sliceOf(taps.shape, 1, taps.shape.size());
      const auto placeOf = [&](const Index& k) {
        const Sym channel = floorDiv(i[1], outputsPerGroup_) * inputsPerGroup_ + k[0];
        return unpadded(i[0], channel, tap(spatial(i), without(k, 0)));
      };
      const int64_t width = window.back().bounds().max;
      if (!window.back().constant() || width > kWidestWrittenOut) {
        return reduce(Op::Add, window, [&](const Index& k) {
          return guarded(isInside(input_, placeOf(k), 2),
                         input_(placeOf(k)) * taps(concat({i[1]}, k)), 0);
        });
      }
      // With a row of the window written out, neighbouring results can share its loads.
      return reduce(Op::Add, without(window, window.size() - 1), [&](const Index& row) {
        std::optional<Expr> sum;
        Sym rowIsInside = 1;
        for (int64_t column = 0; column < width; ++column) {
          const Index k = concat(row, {column});
          const Index place = placeOf(k);
          const Expr term = guarded(isInside(input_, place, place.size() - 1), input_(place), 0) *
                            taps(concat({i[1]}, k));
          sum = sum ? *sum + term : term;
          for (size_t d = 2; column == 0 && d + 1 < place.size(); ++d) {
            rowIsInside =
                both(rowIsInside, both(lessEqual(0, place[d]), less(place[d], input_.shape[d])));
          }
        }
        return guarded(rowIsInside, sum.value(), 0);
      });
    };
  }

  /// An implicit GEMM: each row is a window of the padded, channels-last input, read where it lies.
  ElementFn asGemm() {
    const size_t dims = kernel_.size();
    Shape reach;
    for (size_t d = 0; d < dims; ++d) {
      const Sym needed = (places_[d] - 1) * stride_[d] + (kernel_[d] - 1) * dilation_[d] + 1;
      reach.push_back(max(needed, input_.shape[d + 2] + padding_[d]));
      if (padding_[d] == 0 && lessEqual(needed, input_.shape[d + 2]) == 1)
        reach.back() = input_.shape[d + 2];
    }
    const Shape shape = concat(concat({input_.size(0)}, reach), {input_.size(1)});
    const Tensor source = builder_.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
      const Index place = unpadded(i[0], i.back(), sliceOf(i, 1, dims + 1));
      return guarded(isInside(input_, place, 2), input_(place), 0);
    });

    // The channels of neighbouring taps lie side by side, and make one longer run.
    const bool joins = groups_ == 1 && dilation_.back() == 1;
    const Shape run = {kernel_.back(), inputsPerGroup_};
    const auto tapAndChannel = [&](const Index& k) {
      return joins ? concat(without(k, dims - 1), unflatten(k.back(), run)) : k;
    };
    const Tensor product = emitGemm(
        builder_,
        {.result = concat(concat({input_.size(0)}, places_), {groups_, outputsPerGroup_}),
         .batch = {static_cast<int>(dims) + 1},
         .depth = joins ? with(kernel_, dims - 1, ir::product(run)) : concat(kernel_, {run[1]}),
         .lhs =
             [&](const Index& i, const Index& depth) {
               const Index k = tapAndChannel(depth);
               const Sym channel = i[dims + 1] * inputsPerGroup_ + k.back();
               return source(concat(concat({i[0]}, tap(sliceOf(i, 1, dims + 1), k)), {channel}));
             },
         .rhs =
             [&](const Index& i, const Index& depth) {
               const Index k = tapAndChannel(depth);
               const Sym channel = i[dims + 1] * outputsPerGroup_ + i.back();
               return weight_(concat({channel, k.back()}, without(k, dims)));
             }});
    return [this, product](const Index& i) {
      return product(
          concat(concat({i[0]}, spatial(i)), unflatten(i[1], {groups_, outputsPerGroup_})));
    };
  }

  Builder& builder_;
  const Node& node_;
  Tensor input_;
  Tensor weight_;
  Shape stride_;
  Shape padding_;
  Shape dilation_;
  Sym groups_;
  Shape kernel_;
  Shape places_;
  Sym inputsPerGroup_;
  Sym outputsPerGroup_;
};

}  // namespace

void selectCpuKernels(Graph& graph) {
  const std::vector<bool> constant = findConstants(graph);
  Builder builder(graph);
  for (Node& node : graph.body.nodes) {
    builder.setLocation(node.location);
    if (node.op == prim::kMatmul) {
      selectMatmul(builder, node);
    } else if (node.op == prim::kConv) {
      Convolution(builder, node).select(constant[node.arg("weight").get<Value>().id]);
    } else {
      builder.append(std::move(node));
    }
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
