#include "loader/runtime/weight_recipe.h"

#include <algorithm>
#include <cstring>

#include "loader/names.h"
#include "loader/runtime/signature.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader {
namespace {

void require(bool holds) {
  if (!holds) throw Error(Code::Corrupt, "the artifact's metadata misdescribes its weights");
}

size_t spanOf(const aotc_tensor& layout) {
  if (denseBytes(layout) == 0) return 0;
  constexpr int64_t kMostElements = INT64_MAX / 64;
  int64_t last = 0;
  for (int d = 0; d < layout.ndim; ++d) {
    const int64_t stride = layout.strides[d];
    require(stride >= 0 && stride < (kMostElements - last) / layout.shape[d]);
    last += stride * (layout.shape[d] - 1);
  }
  return (last + 1) * (layout.dtype.bits / 8);
}

/// Such as "'a', 'b', 'c' and 12 more".
std::string listSome(const std::vector<const char*>& names) {
  constexpr size_t kShown = 3;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    text += concat(i == 0 ? "'" : ", '", names[i], "'");
  }
  return names.size() > kShown ? concat(text, " and ", names.size() - kShown, " more") : text;
}

/// Tells of each input that a preparation has finished with.
class InputWatcher final : public Caller {
 public:
  InputWatcher(const Pieces& inputs, const WeightRecipe::Progress& progress)
      : inputs_(inputs), progress_(progress) {}

  void* output(int64_t index, const int64_t* /*shape*/) override {
    throw Error(Code::Internal, "a preparation asked for the output ", index);
  }
  void doneWithInput(int64_t index) noexcept override {
    if (static_cast<size_t>(index) < inputs_.size()) progress_(inputs_[index]);
  }

 private:
  const Pieces& inputs_;
  const WeightRecipe::Progress& progress_;
};

}  // namespace

void checkMatch(const aotc_argument& given, const aotc_tensor& layout) {
  const auto refuse = [&](const auto&... why) {
    throw Error(Code::BadInput, "weight '", given.name, "': expected ", describe(layout), why...);
  };
  if (const char* fault = faultOf(given.tensor)) refuse(", but ", fault);
  if (!sameDType(given.tensor.dtype, layout.dtype) ||
      !std::ranges::equal(shapeOf(given.tensor), shapeOf(layout))) {
    refuse(", got ", describe(given.tensor));
  }
}

WeightRecipe::WeightRecipe(const schema::Weights& weights) : weights_(&weights) {
  require(weights.fixed_bytes <= weights.bytes);
  const auto requireRoom = [&](uint64_t offset, uint64_t size) {
    require(offset >= weights.fixed_bytes && offset <= weights.bytes &&
            size <= weights.bytes - offset);
  };
  for (const auto* parameter : std::span(weights.parameters, weights.n_parameters)) {
    require(parameter->n_names != 0 && parameter->n_strides == parameter->n_shape);
    const aotc_tensor layout{.data = this,
                             .device = {AOTC_CPU, 0},
                             .ndim = static_cast<int32_t>(parameter->n_shape),
                             .dtype = dtypeOf(parameter->dtype),
                             .shape = parameter->shape,
                             .strides = parameter->strides};
    require(faultOf(layout) == nullptr);
    for (const char* name : std::span(parameter->names, parameter->n_names)) {
      require(positions_.emplace(name, parameters_.size()).second);
    }
    const std::span offsets(parameter->offsets, parameter->n_offsets);
    parameters_.push_back({parameter->names[0], layout, spanOf(layout), offsets, !offsets.empty()});
    for (const uint64_t offset : offsets) requireRoom(offset, parameters_.back().bytes);
  }
  for (const auto* preparation : std::span(weights.preparations, weights.n_preparations)) {
    for (const uint32_t input : std::span(preparation->inputs, preparation->n_inputs)) {
      require(input < parameters_.size());
      parameters_[input].isNeeded = true;
    }
    for (const uint64_t offset : std::span(preparation->outputs, preparation->n_outputs)) {
      requireRoom(offset, 0);
    }
  }
}

Mapping WeightRecipe::make(std::span<const aotc_argument> tensors, Bytes fixed,
                           std::span<const aotc_abi_run> functions,
                           const Executor& executor) const {
  Mapping block = Mapping::anonymous(weights_->bytes);
  fill(block.data(), tensors, fixed, functions, executor, [](Bytes) {});
  return block;
}

void WeightRecipe::fill(std::byte* block, std::span<const aotc_argument> tensors, Bytes fixed,
                        std::span<const aotc_abi_run> functions, const Executor& executor,
                        const Progress& progress) const {
  const std::vector<const aotc_argument*> bound = bind(tensors);
  const FloatMode::Scope sameOnEveryHost({});
  std::ranges::copy(fixed, block);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    for (const uint64_t offset : parameter.offsets) {
      const aotc_tensor& given = bound[i]->tensor;
      parameter.copy(block + offset, given, *executor.pool);
      if (sameLayout(given, parameter.layout)) progress({firstElement(given), parameter.bytes});
    }
  }
  for (size_t i = 0; i < weights_->n_preparations; ++i) {
    prepare(*weights_->preparations[i], functions[i], bound, block, executor, progress);
  }
}

std::vector<const aotc_argument*> WeightRecipe::bind(std::span<const aotc_argument> tensors) const {
  std::vector<const aotc_argument*> bound(parameters_.size());
  std::vector<const char*> unknown;
  for (const aotc_argument& given : tensors) {
    if (given.name == nullptr) throw Error(Code::BadInput, "a weight has no name");
    const auto found = positions_.find(given.name);
    if (found == positions_.end()) {
      unknown.push_back(given.name);
      continue;
    }
    checkMatch(given, parameters_[found->second].layout);
    const aotc_argument* twin = std::exchange(bound[found->second], &given);
    if (twin == nullptr || sameElements(twin->tensor, given.tensor)) continue;
    throw Error(Code::BadInput, "'", twin->name, "' and '", given.name,
                "' are one weight in the model, but were given different values");
  }
  std::vector<const char*> missing;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].isNeeded && bound[i] == nullptr) missing.push_back(parameters_[i].name);
  }
  if (missing.empty() && unknown.empty()) return bound;
  const bool namesEntryInVain = std::ranges::any_of(unknown, [&](const char* name) {
    const char* colon = std::strchr(name, ':');
    return colon != nullptr && positions_.contains(colon + 1);
  });
  throw Error(Code::BadInput, "these weights are not the model's",
              missing.empty() ? "" : "\n  missing: ", listSome(missing),
              unknown.empty() ? "" : "\n  not in the model: ", listSome(unknown),
              namesEntryInVain ? "\n  help: entry points share a parameter that was equal in their "
                                 "archives; name it without 'ENTRY:', or bundle again with "
                                 "'own-weights = true' in an entry"
                               : "");
}

void WeightRecipe::prepare(const schema::Preparation& preparation, aotc_abi_run function,
                           std::span<const aotc_argument* const> bound, std::byte* block,
                           const Executor& executor, const Progress& progress) const {
  std::vector<Mapping> copies;
  Pieces spans;
  std::vector<aotc_abi_tensor> inputs;
  for (const uint32_t position : std::span(preparation.inputs, preparation.n_inputs)) {
    const Parameter& parameter = parameters_[position];
    const aotc_tensor& given = bound[position]->tensor;
    std::byte* data = firstElement(given);
    if (!sameLayout(given, parameter.layout) ||
        reinterpret_cast<uintptr_t>(data) % (given.dtype.bits / 8) != 0) {
      data = copies.emplace_back(Mapping::anonymous(parameter.bytes)).data();
      parameter.copy(data, given, *executor.pool);
    }
    inputs.push_back({data, parameter.layout.shape});
    spans.emplace_back(data, parameter.bytes);
  }
  std::vector<void*> outputs;
  for (const uint64_t offset : std::span(preparation.outputs, preparation.n_outputs)) {
    outputs.push_back(block + offset);
  }
  Scratch scratch(std::make_shared<BlockCache>(0));
  InputWatcher watcher(spans, progress);
  const std::optional<Failure> failure =
      Call(executor, scratch, &watcher)
          .run(function, {.inputs = inputs.data(), .weights = block, .state = outputs.data()});
  if (!failure) return;
  throw Error(Code::BadInput,
              explain(*failure, siteOf(*failure, {preparation.sites, preparation.n_sites})));
}

void WeightRecipe::Parameter::copy(std::byte* place, const aotc_tensor& given,
                                   ThreadPool& pool) const {
  aotc_tensor placed = layout;
  placed.data = place;
  if (!overlapsItself(placed)) return copyTensor(placed, given, pool);
  if (sameLayout(placed, given)) {
    std::copy_n(firstElement(given), bytes, place);
    return;
  }
  ThreadPool alone(1);
  copyTensor(placed, given, alone);
  if (sameElements(placed, given)) return;
  throw Error(Code::BadInput, "weight '", name,
              "': its elements shared memory at export, as after ",
              "expand(), but were given different values; export again with a clone of it");
}

}  // namespace aotc::loader
