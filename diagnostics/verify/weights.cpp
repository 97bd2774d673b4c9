#include "diagnostics/verify/weights.h"

#include <algorithm>

#include "diagnostics/verify/archive.h"
#include "loader/format/container_writer.h"
#include "loader/runtime/checkpoint.h"
#include "loader/runtime/weight_match.h"

namespace aotc::diagnostics::verify {
namespace {

Tensor constantLike(const format::Parameter& parameter) {
  static constexpr uint64_t kOne = 1;
  static constexpr uint64_t kSmallInAnyFloat = 0x3f3c3c3c3c3c3c3c;
  const DType dtype =
      detail::fromC(loader::dtypeOf(static_cast<loader::schema::DType>(parameter.dtype())));
  return Tensor::view(isFloat(dtype) ? &kSmallInAnyFloat : &kOne, dtype,
                      {parameter.shape().begin(), parameter.shape().end()},
                      Shape(parameter.shape_size(), 0));
}

}  // namespace

Tensors readWeights(const std::filesystem::path& checkpoint, const format::Metadata& build,
                    const format::Entry& entry) {
  format::Metadata described;
  *described.mutable_weights() = build.weights();
  struct Owner {
    loader::Metadata recipe;
    loader::Checkpoint saved;
    std::optional<loader::MatchedWeights> matched;
  };
  const auto owner = std::make_shared<Owner>(
      Owner{loader::Metadata(support::bytesOf(container::serialize(described))),
            loader::readCheckpoint(checkpoint)});
  std::vector<aotc_argument> saved(owner->saved.tensors.size());
  std::ranges::transform(owner->saved.tensors, saved.begin(), &loader::SavedTensor::argument);
  const std::span given =
      owner->matched.emplace(*owner->recipe->weights, saved, *support::ThreadPool::shared())
          .tensors();
  Tensors tensors;
  for (const format::Parameter& parameter : build.weights().parameters()) {
    const auto found =
        std::ranges::find_first_of(given, parameter.names(), {}, &aotc_argument::name);
    if (found == given.end()) continue;
    const aotc_tensor& raw = found->tensor;
    const Tensor tensor =
        Tensor::share(std::shared_ptr<const std::byte>(owner, loader::firstElement(raw)),
                      detail::fromC(raw.dtype), Shape(raw.shape, raw.shape + raw.ndim));
    for (const std::string& name : parameter.names()) tensors.emplace(ownName(name, entry), tensor);
  }
  return tensors;
}

WeightComparison::WeightComparison(std::shared_ptr<loader::Model> model,
                                   const format::Metadata& build, const format::Entry& entry,
                                   const Tensors& archived)
    : model_(std::move(model)) {
  for (const format::Parameter& about : build.weights().parameters()) {
    // Those of other entry points keep the constant.
    const Tensor other = constantLike(about);
    Parameter& parameter = parameters_.emplace_back(Parameter{about.names(0), {}, other, other});
    for (const std::string& name : about.names()) {
      const auto found = archived.find(ownName(name, entry));
      if (found == archived.end()) continue;
      parameter.archivedNames.push_back(found->first);
      if (typeOf(found->second) == typeOf(other)) parameter.archived = found->second;
    }
  }
  const loader::SharedWeights own = model_->weights();
  prepared_ = prepare({});
  const support::Bytes made = prepared_->bytes();
  for (size_t at = 0; const support::Bytes piece : own->pieces()) {
    for (const std::byte byte : piece) {
      if (byte != made[at]) differs_.resize(made.size()), differs_[at] = true;
      ++at;
    }
  }
}

std::vector<std::string> WeightComparison::differing(std::span<const std::string> names) {
  constexpr size_t kMost = 6;
  std::vector<std::string> found;
  for (std::vector pending = {names}; !pending.empty() && found.size() < kMost;) {
    const std::span<const std::string> some = pending.back();
    pending.pop_back();
    if (some.empty() || differs_.empty() || !reachDifference(some)) continue;
    if (some.size() == 1) {
      found.push_back(some[0]);
    } else {
      pending.push_back(some.subspan(some.size() / 2));
      pending.push_back(some.first(some.size() / 2));
    }
  }
  return found;
}

loader::SharedWeights WeightComparison::prepare(std::span<const std::string> changed) {
  std::vector<aotc_argument> tensors;
  for (const auto& [name, archivedNames, archived, other] : parameters_) {
    const bool isChanged = std::ranges::find_first_of(changed, archivedNames) != changed.end();
    tensors.push_back({name.c_str(), (isChanged ? other : archived).raw()});
  }
  model_->setWeights(tensors);
  return model_->weights();
}

bool WeightComparison::reachDifference(std::span<const std::string> names) {
  const loader::SharedWeights changed = prepare(names);
  const support::Bytes before = prepared_->bytes();
  const support::Bytes after = changed->bytes();
  for (size_t at = 0; at < before.size(); ++at) {
    if (before[at] != after[at] && differs_[at]) return true;
  }
  return false;
}

}  // namespace aotc::diagnostics::verify
