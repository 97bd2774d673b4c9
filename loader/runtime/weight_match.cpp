#include "loader/runtime/weight_match.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>

#include "loader/names.h"
#include "loader/runtime/signature.h"
#include "loader/runtime/tensor.h"
#include "loader/runtime/weight_recipe.h"
#include "support/halves.h"

namespace aotc::loader {
namespace {

/// A parameter, and one of its saved parts, or -1 for all of it.
struct Place {
  size_t parameter;
  int part = -1;
};
using Places = std::map<std::string, Place, std::less<>>;

/// Without what `torch.compile` and activation checkpointing put into names.
std::string unwrapped(std::string name) {
  for (const std::string_view wrapper : {"_orig_mod.", "_checkpoint_wrapped_module."}) {
    for (size_t at = 0; (at = name.find(wrapper, at)) != std::string::npos;) {
      if (at == 0 || name[at - 1] == '.') {
        name.erase(at, wrapper.size());
      } else {
        ++at;
      }
    }
  }
  return name;
}

bool endsWithPath(std::string_view name, std::string_view path) {
  return name == path || name.ends_with(concat(".", path));
}

/// Buffers that follow from a configuration, which transformers ignores when it finds them.
bool isLeftover(std::string_view name, const aotc_tensor& tensor) {
  constexpr auto kLeftovers = std::to_array<std::string_view>(
      {"position_ids", "token_type_ids", "rotary_emb.inv_freq", "rotary_emb.cos_cached",
       "rotary_emb.sin_cached", "masked_bias", "num_batches_tracked"});
  const bool isCausalMask =
      tensor.ndim == 4 && (name.ends_with("attn.bias") || name.ends_with("attention.bias"));
  return isCausalMask || std::ranges::any_of(kLeftovers, [&](std::string_view path) {
           return endsWithPath(name, path);
         });
}

/// A wrapper's name, which only one side has at the start of its own.
struct Prefix {
  auto operator<=>(const Prefix&) const = default;

  std::string text;
  bool isCheckpoints = false;
};

const Place* find(const Places& places, std::string name, const Prefix& prefix) {
  for (const auto& [old, current] :
       {std::pair{"LayerNorm.gamma", "weight"}, {"LayerNorm.beta", "bias"}}) {
    if (endsWithPath(name, old) && !places.contains(name)) {
      name.replace(name.rfind('.') + 1, std::string::npos, current);
    }
  }
  auto found = places.end();
  if (!prefix.isCheckpoints) {
    found = places.find(prefix.text + name);
  } else if (name.starts_with(prefix.text)) {
    found = places.find(name.substr(prefix.text.size()));
  }
  if (found == places.end()) found = places.find(name);
  return found == places.end() ? nullptr : &found->second;
}

/// The one under which most names match, which may be none.
Prefix choosePrefix(const Places& places, const std::set<std::string, std::less<>>& given) {
  std::map<Prefix, size_t> votes = {{Prefix{}, 0}};
  const auto vote = [&](const std::string& name, const auto& others, bool isCheckpoints) {
    for (size_t dot = 0; (dot = name.find('.', dot) + 1) != 0;) {
      if (others.contains(name.substr(dot))) ++votes[{name.substr(0, dot), isCheckpoints}];
    }
  };
  for (const std::string& name : given) {
    votes[Prefix{}] += places.contains(name) ? 1 : 0;
    vote(name, places, true);
  }
  for (const auto& [name, place] : places) vote(name, given, false);
  const auto count = [](const auto& candidate) { return candidate.second; };
  const auto best = std::ranges::max_element(votes, {}, count);
  const bool isClear = std::ranges::count(votes, best->second, count) == 1;
  return isClear ? best->first : Prefix{};
}

/// torchao saves the tensor "fc.weight.qdata", within a subclass, as "fc._weight_qdata". Empty for
/// a name with too few parts.
std::string flattenedByTorchao(std::string name) {
  const size_t last = name.rfind('.');
  if (last == std::string::npos) return "";
  name[last] = '_';
  const size_t before = name.rfind('.');
  return before == std::string::npos ? "" : name.insert(before + 1, "_");
}

Places placesOf(const schema::Weights& weights) {
  Places places;
  const auto forEach = [&](const auto& add) {
    for (size_t i = 0; i < weights.n_parameters; ++i) add(i, *weights.parameters[i]);
  };
  forEach([&](size_t i, const schema::Parameter& parameter) {
    for (const char* name : std::span(parameter.names, parameter.n_names)) {
      places.emplace(unwrapped(name), Place{i});
    }
  });
  forEach([&](size_t i, const schema::Parameter& parameter) {
    for (int part = 0; std::cmp_less(part, parameter.n_saved_parts); ++part) {
      places.emplace(unwrapped(parameter.saved_parts[part]->name), Place{i, part});
    }
  });
  forEach([&](size_t i, const schema::Parameter& parameter) {
    for (const char* name : std::span(parameter.names, parameter.n_names)) {
      std::string saved = flattenedByTorchao(unwrapped(name));
      if (!saved.empty()) places.emplace(std::move(saved), Place{i});
    }
  });
  return places;
}

/// Element `i` of dense floats that have at most 32 bits.
float floatAt(const void* data, aotc_dtype dtype, int64_t i) {
  if (dtype.bits == 32) return static_cast<const float*>(data)[i];
  const uint16_t bits = static_cast<const uint16_t*>(data)[i];
  return dtype.code == AOTC_BFLOAT ? support::fromBFloat16(bits) : support::fromFloat16(bits);
}

/// Whether every element of the part lies within so many.
bool liesWithin(const schema::SavedPart& part, int64_t elements) {
  __int128 last = part.offset;
  bool isSound = part.offset >= 0 && part.n_strides == part.n_shape;
  for (size_t d = 0; d < part.n_shape && isSound; ++d) {
    last += static_cast<__int128>(part.shape[d] - 1) * part.strides[d];
    isSound = part.shape[d] > 0 && part.strides[d] >= 0 && last < elements;
  }
  return isSound && last < elements;
}

}  // namespace

MatchedWeights::MatchedWeights(const schema::Weights& weights, std::span<const aotc_argument> given,
                               ThreadPool& pool)
    : pool_(pool) {
  const Places places = placesOf(weights);
  std::set<std::string, std::less<>> names;
  for (const aotc_argument& tensor : given) {
    if (tensor.name == nullptr) throw Error(Code::BadInput, "a weight has no name");
    names.insert(unwrapped(tensor.name));
  }
  const Prefix prefix = choosePrefix(places, names);

  std::map<size_t, std::vector<const aotc_argument*>> parts;
  for (const aotc_argument& tensor : given) {
    const Place* place = find(places, unwrapped(tensor.name), prefix);
    if (place == nullptr) {
      if (!isLeftover(tensor.name, tensor.tensor)) tensors_.push_back(tensor);
      continue;
    }
    const schema::Parameter& parameter = *weights.parameters[place->parameter];
    if (place->part >= 0) {
      parts[place->parameter].resize(parameter.n_saved_parts);
      if (std::exchange(parts[place->parameter][place->part], &tensor) == nullptr) continue;
      throw Error(Code::BadInput, "weight '", tensor.name, "' is given twice");
    }
    const std::span own(parameter.names, parameter.n_names);
    const bool isExact = std::ranges::count(own, std::string_view(tensor.name)) != 0;
    tensors_.push_back({isExact ? tensor.name : own[0], converted(tensor, parameter)});
  }
  for (const auto& [position, found] : parts) {
    const schema::Parameter& parameter = *weights.parameters[position];
    tensors_.push_back({parameter.names[0], joined(parameter, found)});
  }
}

aotc_tensor MatchedWeights::converted(const aotc_argument& given,
                                      const schema::Parameter& parameter) {
  const aotc_dtype dtype = dtypeOf(parameter.dtype);
  const std::string_view float8 = parameter.float8;
  aotc_tensor tensor = given.tensor;
  if (float8.empty()) return widened(tensor, dtype);
  if (faultOf(tensor) != nullptr || sameDType(tensor.dtype, dtype)) return tensor;
  const char* name = nameOf(tensor.dtype);
  if (name == nullptr || name != float8 || tensor.dtype.bits != dtype.bits) {
    throw Error(Code::BadInput, "weight '", given.name, "': expected ", float8, ", got ",
                describe(tensor));
  }
  tensor.dtype = dtype;
  return tensor;
}

aotc_tensor MatchedWeights::widened(const aotc_tensor& tensor, aotc_dtype dtype) {
  const aotc_dtype narrow = tensor.dtype;
  const bool widens = (narrow.code == AOTC_FLOAT || narrow.code == AOTC_BFLOAT) &&
                      dtype.code == AOTC_FLOAT && narrow.bits < dtype.bits;
  if (!widens || faultOf(tensor) != nullptr) return tensor;
  const Mapping dense = Mapping::anonymous(denseBytes(tensor));
  aotc_tensor result{dense.data(), tensor.device, tensor.ndim, narrow, tensor.shape};
  copyTensor(result, tensor, pool_);

  const auto count = static_cast<int64_t>(dense.size() / (narrow.bits / 8));
  result.dtype = dtype;
  result.data = copies_.emplace_back(Mapping::anonymous(count * (dtype.bits / 8))).data();
  constexpr int64_t kChunk = 1 << 16;
  const FloatMode::Scope exact({});
  pool_.forEach((count + kChunk - 1) / kChunk, [&](int64_t chunk) {
    for (int64_t i = chunk * kChunk; i < std::min(count, (chunk + 1) * kChunk); ++i) {
      const float value = floatAt(dense.data(), narrow, i);
      if (dtype.bits == 32) {
        static_cast<float*>(result.data)[i] = value;
      } else {
        static_cast<double*>(result.data)[i] = value;
      }
    }
  });
  return result;
}

aotc_tensor MatchedWeights::joined(const schema::Parameter& parameter,
                                   std::span<const aotc_argument* const> parts) {
  aotc_tensor whole{.device = {AOTC_CPU, 0},
                    .ndim = static_cast<int32_t>(parameter.n_shape),
                    .dtype = dtypeOf(parameter.dtype),
                    .shape = parameter.shape};
  const size_t kept = copies_.size() + 1;
  whole.data = copies_.emplace_back(Mapping::anonymous(denseBytes(whole))).data();
  const int bytes = whole.dtype.bits / 8;
  for (size_t i = 0; i < parts.size(); ++i) {
    const schema::SavedPart& part = *parameter.saved_parts[i];
    if (parts[i] == nullptr) {
      throw Error(Code::BadInput, "these weights are not the model's\n  missing: '", part.name,
                  "'");
    }
    if (!liesWithin(part, static_cast<int64_t>(denseBytes(whole)) / bytes)) {
      throw Error(Code::Corrupt, "the artifact's metadata misdescribes its weights");
    }
    const aotc_tensor place{
        whole.data, whole.device, static_cast<int32_t>(part.n_shape),        whole.dtype,
        part.shape, part.strides, static_cast<uint64_t>(part.offset * bytes)};
    const aotc_argument given{parts[i]->name, converted(*parts[i], parameter)};
    checkMatch(given, place);
    copyTensor(place, given.tensor, pool_);
    copies_.resize(kept);
  }
  return whole;
}

}  // namespace aotc::loader
