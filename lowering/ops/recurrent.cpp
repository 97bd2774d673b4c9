// Recurrent networks and their cells. A layer projects all of its inputs in one product, and then
// takes its steps one after another.
#include <functional>

#include "lowering/ops/activations.h"
#include "lowering/ops/copies.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/norms.h"
#include "lowering/ops/random.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// The next state, from the last one and the projections of the input and of the hidden state. A
/// state's first tensor is the hidden one. All are widened, and [batch, features].
using Cell =
    std::function<Tensors(const Tensor& input, const Tensor& hidden, const Tensors& state)>;

/// One of the `count` gates whose columns lie side by side in `x`.
Expr gate(const Tensor& x, const Index& i, int which, int count) {
  return x({i[0], floorDiv(x.size(1), count) * which + i[1]});
}

Tensors lstmCell(const Tensor& input, const Tensor& hidden, const Tensors& state) {
  const auto sum = [&](const Index& i, int which) {
    return gate(input, i, which, 4) + gate(hidden, i, which, 4);
  };
  const Tensor memory = input.builder->compute(state.at(1).shape, [&](const Index& i) {
    return sigmoid(sum(i, 1)) * state[1](i) + sigmoid(sum(i, 0)) * tanh(sum(i, 2));
  });
  return {input.builder->compute(
              memory.shape, [&](const Index& i) { return sigmoid(sum(i, 3)) * tanh(memory(i)); }),
          memory};
}

Tensors gruCell(const Tensor& input, const Tensor& hidden, const Tensors& state) {
  return {input.builder->compute(state[0].shape, [&](const Index& i) {
    const Expr reset = sigmoid(gate(input, i, 0, 3) + gate(hidden, i, 0, 3));
    const Expr keep = sigmoid(gate(input, i, 1, 3) + gate(hidden, i, 1, 3));
    const Expr fresh = tanh(gate(input, i, 2, 3) + reset * gate(hidden, i, 2, 3));
    return (state[0](i) - fresh) * keep + fresh;
  })};
}

Cell simpleCell(const std::function<Expr(const Expr&)>& activation) {
  return [=](const Tensor& input, const Tensor& hidden, const Tensors&) -> Tensors {
    return {map({input, hidden}, [&](const Scalars& x) { return activation(x[0] + x[1]); })};
  };
}

/// One direction of one layer.
struct Layer {
  Cell cell;
  Tensor inputWeight;
  Tensor hiddenWeight;
  std::optional<Tensor> inputBias;
  std::optional<Tensor> hiddenBias;
  std::optional<Tensor> projection;

  /// `input` has been projected already.
  Tensors step(const Tensor& input, const Tensors& state) const {
    Tensors next = cell(input, linear(state[0], hiddenWeight, hiddenBias), state);
    if (projection) next[0] = linear(next[0], *projection, {});
    return next;
  }

  /// Takes `state` through `sequence`, of [time, batch, features], and gives each hidden state.
  Tensor run(const Tensor& sequence, Tensors& state, bool backward) const {
    Builder& builder = *sequence.builder;
    const Sym length = sequence.size(0);
    builder.require(less(0, length), "a recurrent layer cannot take an empty sequence");
    const Tensor inputs = linear(sequence, inputWeight, inputBias);
    const Tensor hidden = builder.compute(concat({length}, state[0].shape),
                                          [&](const Index&) { return constant(inputs.dtype, 0); });
    for (Tensor& part : state) part = clone(part);
    repeat(builder, length, [&](const Sym& n) {
      const auto now = [&](const Tensor& x) {
        return builder.view(x, without(x.shape, 0), [&](const Index& i) {
          return inserted(i, 0, backward ? length - 1 - n : n);
        });
      };
      const Tensors next = step(now(inputs), state);
      for (size_t i = 0; i < state.size(); ++i) builder.write(state[i], next[i]);
      builder.write(now(hidden), next[0]);
    });
    return hidden;
  }
};

Tensors widened(const Tensors& state, const Sym& batch) {
  Tensors all;
  for (const Tensor& part : state) {
    part.builder->require(equal(part.size(-2), batch), "a state for {0} meets a batch of {1}",
                          part.size(-2), batch);
    all.push_back(convert(part, mathType(part.dtype)));
  }
  return all;
}

Tensors givenState(const Call& call) {
  return call.arg("hx").getIf<Arg::List>() != nullptr ? call.tensors("hx")
                                                      : Tensors{call.tensor("hx")};
}

Results converted(Tensors results, DType dtype) {
  for (Tensor& result : results) result = convert(result, dtype);
  return results;
}

Results oneStep(const Call& call, const Cell& cell) {
  const Tensor x = call.self();
  const Layer layer{
      .cell = cell, .hiddenWeight = call.tensor("w_hh"), .hiddenBias = call.optionalTensor("b_hh")};
  const Tensor input = linear(x, call.tensor("w_ih"), call.optionalTensor("b_ih"));
  return converted(layer.step(input, widened(givenState(call), x.size(0))), x.dtype);
}

Results network(const Call& call, const Cell& cell) {
  const int64_t layers = call.integer("num_layers");
  const auto timeFirst = [&](const Tensor& x) {
    return call.flag("batch_first") ? transpose(x, 0, 1) : x;
  };
  Tensor sequence = timeFirst(call.self());
  const Tensors initial = widened(givenState(call), sequence.size(1));
  const Tensors parameters = call.tensors("params");
  const int64_t directions = call.flag("bidirectional") ? 2 : 1;
  const int64_t each = std::ssize(parameters) / (layers * directions);
  std::vector<Tensors> finals(initial.size());
  for (int64_t level = 0; level < layers; ++level) {
    Tensors outputs;
    for (int64_t n = level * directions; n < (level + 1) * directions; ++n) {
      const Tensors own = sliceOf(parameters, n * each, (n + 1) * each);
      Layer layer{.cell = cell, .inputWeight = own.at(0), .hiddenWeight = own.at(1)};
      if (call.flag("has_biases")) layer.inputBias = own.at(2), layer.hiddenBias = own.at(3);
      if (each % 2 == 1) layer.projection = own.back();
      Tensors state;
      for (const Tensor& part : initial) state.push_back(selectAt(part, 0, n));
      outputs.push_back(layer.run(sequence, state, n % directions == 1));
      for (size_t i = 0; i < state.size(); ++i) finals[i].push_back(unsqueeze(state[i], 0));
    }
    const bool drops = call.flag("train") && level + 1 < layers;
    sequence = droppedOut(cat(outputs, 2), drops ? call.real("dropout") : 0);
  }
  Tensors results = {timeFirst(sequence)};
  for (const Tensors& parts : finals) results.push_back(cat(parts, 0));
  return converted(results, call.self().dtype);
}

/// One direction of an LSTM layer, as decompositions leave it.
Results lstmLayer(const Call& call) {
  constexpr int64_t kLstmMode = 2;
  if (call.integer("mode") != kLstmMode || !call.sizes("batch_sizes").empty()) {
    throw Unsupported("it must be an LSTM over a sequence that is not packed");
  }
  const Tensor x = call.self();
  Layer layer{.cell = lstmCell,
              .inputWeight = call.tensor("weight0"),
              .hiddenWeight = call.tensor("weight1")};
  if (call.flag("has_biases")) {
    layer.inputBias = call.tensor("weight2");
    layer.hiddenBias = call.tensor("weight3");
  }
  const Shape shape = {x.size(1), call.size("hidden_size")};
  Tensors state =
      widened({reshape(call.tensor("hx_"), shape), reshape(call.tensor("cx_"), shape)}, x.size(1));
  const Tensor output = layer.run(x, state, call.flag("reverse"));
  Tensors results = {asTraced(call, output, 0), asTraced(call, state[0], 1),
                     asTraced(call, state[1], 2)};
  if (call.node().results.size() > results.size()) results.push_back(unusedResult(call, 3));
  return results;
}

/// Stacks sequences, each padded to the length of the longest.
Tensor padSequences(const Call& call) {
  Tensors sequences = call.tensors("sequences");
  Sym longest;
  for (const Tensor& x : sequences) longest = max(longest, x.size(0));
  const int dim = call.flag("batch_first") ? 0 : 1;
  const Expr fill = call.scalar("padding_value", sequences.at(0).dtype);
  for (Tensor& x : sequences) {
    const Sym before = call.text("padding_side") == "left" ? longest - x.size(0) : 0;
    const auto element = [&](const Index& i) {
      return paddedElement(x, with(i, 0, i[0] - before), 0, fill);
    };
    x = unsqueeze(call.builder().compute(with(x.shape, 0, longest), element), dim);
  }
  return cat(sequences, dim);
}

}  // namespace

void addRecurrentOperators(OperatorTable& ops) {
  const auto add = [&](std::string_view name, const Cell& cell) {
    ops.add(fmt::format("{}_cell (input, hx, w_ih, w_hh, b_ih=None, b_hh=None)", name),
            [=](const Call& c) { return oneStep(c, cell); });
    ops.add(fmt::format("{}.input (input, hx, params, has_biases, num_layers, dropout, train, "
                        "bidirectional, batch_first)",
                        name),
            [=](const Call& c) { return network(c, cell); });
  };
  add("lstm", lstmCell);
  add("gru", gruCell);
  add("rnn_tanh", simpleCell(ir::tanh));
  add("rnn_relu", simpleCell([](const Expr& x) { return maximum(x, 0); }));
  ops.add(
      "mkldnn_rnn_layer (input, weight0, weight1, weight2, weight3, hx_, cx_, reverse, "
      "batch_sizes, mode, hidden_size, num_layers, has_biases, bidirectional, batch_first, train)",
      lstmLayer);
  ops.add("pad_sequence (sequences, batch_first=False, padding_value=0.0, padding_side='right')",
          padSequences);
}

}  // namespace aotc::lowering
