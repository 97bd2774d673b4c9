// The fused operators behind `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`.
#include <cmath>

#include "lowering/ops/activations.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/norms.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// Which keys the call's mask lets each query see, in the shape of the scores.
std::optional<Tensor> visibleKeys(const Call& call, const Shape& scores) {
  if (!call.has("mask")) return std::nullopt;
  Tensor hidden = call.tensor("mask");
  // A matrix is [query, key] if its type is 0, and otherwise [batch, key].
  if (hidden.rank() == 2 && (!call.has("mask_type") || call.integer("mask_type") != 0)) {
    hidden = unsqueeze(unsqueeze(hidden, 1), 1);
  }
  return expand(map({hidden}, [](const Scalars& x) { return ~cast(x[0], DType::Bool); }), scores);
}

/// Projects the query, the key and the value, each of [batch, length, features].
Attention projected(const Call& call, const Tensors& inputs, const Sym& heads) {
  const Sym features = call.size("embed_dim");
  const Sym depth = floorDiv(features, heads);
  Tensors parts;
  for (const Tensor& x : inputs) {
    const auto own = [&](std::string_view name) {
      return narrow(call.tensor(name), 0, features * std::ssize(parts), features);
    };
    broadcastShapes(call.builder(), {x.shape, inputs[0].shape});
    const Tensor part = linear(x, own("qkv_weight"), own("qkv_bias"));
    parts.push_back(transpose(reshape(part, {x.size(0), x.size(1), heads, depth}), 1, 2));
  }
  return {.query = parts[0],
          .key = parts[1],
          .value = parts[2],
          .mask = visibleKeys(call, with(parts[0].shape, 3, parts[1].size(2))),
          .scale = 1 / sqrt(cast(indexValue(depth), parts[0].dtype)),
          .causal = false};
}

Tensor attended(const Call& call, const Attention& attention) {
  Tensor heads = attention.result();
  if (attention.mask) {
    // These operators give NaN for a query that may see no key.
    const Tensor sees = Axes(*attention.mask, {3}).reduce(Op::Or, *attention.mask);
    heads = map({heads, sees}, [](const Scalars& x) { return select(x[1], x[0], NAN); });
  }
  const Tensor joined = reshape(transpose(heads, 1, 2), call.self().shape);
  return linear(joined, call.tensor("proj_weight"), call.tensor("proj_bias"));
}

Results multiHeadAttention(const Call& call) {
  const Attention attention =
      projected(call, {call.tensor("query"), call.tensor("key"), call.tensor("value")},
                call.size("num_head"));
  const DType dtype = call.self().dtype;
  const Tensor result = convert(attended(call, attention), dtype);
  if (call.node().results.size() == 1) return result;
  if (!call.flag("need_weights")) return {result, unusedResult(call, 1)};
  Tensor weights = softmax(attention.scores(), 3, Softmax::Plain);
  if (call.flag("average_attn_weights")) {
    const Axes heads(weights, {1});
    weights = heads.finish(heads.mean(weights), false);
  }
  return {result, convert(weights, dtype)};
}

Tensor encoderLayer(const Call& call) {
  const auto normalized = [&](const Tensor& x, const std::string& n) {
    const Tensor standard = standardize(x, Axes(x, {2}), call.scalar("eps", DType::F64)).result;
    return map({standard, call.tensor("norm_weight_" + n), call.tensor("norm_bias_" + n)},
               [](const Scalars& e) { return e[0] * widen(e[1]) + widen(e[2]); });
  };
  const auto residual = [&](const Tensor& x, const std::string& n,
                            const std::function<Tensor(const Tensor&)>& block) {
    const bool normFirst = call.flag("norm_first");
    const Tensor sum = map({x, block(normFirst ? normalized(x, n) : x)},
                           [](const Scalars& e) { return widen(e[0]) + e[1]; });
    return normFirst ? sum : normalized(sum, n);
  };
  const Tensor mixed = residual(call.self(), "1", [&](const Tensor& x) {
    return attended(call, projected(call, {x, x, x}, call.size("num_heads")));
  });
  const Tensor result = residual(mixed, "2", [&](const Tensor& x) {
    const Tensor wide = linear(x, call.tensor("ffn_weight_1"), call.tensor("ffn_bias_1"));
    const Tensor active = map({wide}, [&](const Scalars& e) {
      return call.flag("use_gelu") ? gelu(e[0], false) : maximum(e[0], 0);
    });
    return linear(active, call.tensor("ffn_weight_2"), call.tensor("ffn_bias_2"));
  });
  return convert(result, call.self().dtype);
}

}  // namespace

void addTransformerOperators(OperatorTable& ops) {
  ops.add(
      "_native_multi_head_attention (query, key, value, embed_dim, num_head, qkv_weight, qkv_bias, "
      "proj_weight, proj_bias, mask=None, need_weights=True, average_attn_weights=True, "
      "mask_type=None)",
      multiHeadAttention);
  ops.add(
      "_transformer_encoder_layer_fwd (src, embed_dim, num_heads, qkv_weight, qkv_bias, "
      "proj_weight, proj_bias, use_gelu, norm_first, eps, norm_weight_1, norm_bias_1, "
      "norm_weight_2, norm_bias_2, ffn_weight_1, ffn_bias_1, ffn_weight_2, ffn_bias_2, mask=None, "
      "mask_type=None)",
      encoderLayer);
}

}  // namespace aotc::lowering
