#include "diagnostics/verify/divergence.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "diagnostics/verify/check.h"

namespace aotc::diagnostics::verify {
namespace {

std::optional<ir::Value> valueOf(const format::NodeResult* result, const Alignment& alignment,
                                 const Archive& archive) {
  const std::optional<size_t> node =
      result != nullptr ? alignment.at(result->node()) : std::nullopt;
  if (!node) return {};
  const std::vector<ir::Value>& results = archive.nodes()[*node]->results;
  for (const ir::Value value : results) {
    if (results.size() == 1 || archive.graph()[value].name == result->name()) return value;
  }
  return {};
}

}  // namespace

Alignment align(const format::Provenance& artifact, const format::Provenance& archive) {
  const int ours = artifact.nodes_size();
  const int theirs = archive.nodes_size();
  const auto haveOneOperator = [&](int i, int j) {
    return Suspect(artifact, i).op == Suspect(archive, j).op;
  };
  Alignment alignment(ours);
  int start = 0;
  for (; start < std::min(ours, theirs) && (ours == theirs || haveOneOperator(start, start));
       ++start)
    alignment[start] = start;
  for (int i = ours - 1, j = theirs - 1; std::min(i, j) >= start && haveOneOperator(i, j); --i, --j)
    alignment[i] = j;
  return alignment;
}

Outcome watchValues(Subject& subject, const Archive& archive, const Tensors& inputs,
                    const Tensors& state,
                    const std::function<void(ir::Value, const ObservedTensor&)>& see) {
  const Alignment alignment = align(subject.provenance(), archive.provenance());
  std::set<const format::NodeResult*> seen;
  subject.setState(state);
  return subject.call(inputs, 0, [&](const ObservedTensor& observed) {
    const std::optional<ir::Value> value = valueOf(observed.value, alignment, archive);
    if (value && seen.insert(observed.value).second) see(*value, observed);
  });
}

Divergence findDivergence(Subject& subject, Eager& eager, const Archive& archive,
                          const Tensors& inputs, const Tensors& state) {
  const auto watch = [&](const auto& see) { watchValues(subject, archive, inputs, state, see); };
  std::vector<std::string> keys;
  watch([&](ir::Value value, const ObservedTensor&) { keys.push_back(archive.keyFor(value)); });

  Divergence found;
  while (!found.first && !keys.empty()) {
    const Tensors traced = eager.trace(keys);
    watch([&](ir::Value value, const ObservedTensor& observed) {
      const std::string key = archive.keyFor(value);
      const auto theirs = traced.find(key);
      if (found.first || theirs == traced.end()) return;
      const Tensor written = observed.read();
      const Shape& shape =
          (written.numel() == theirs->second.numel() ? theirs->second : written).shape();
      const Tensor ours = Tensor::view(written.raw().data, written.dtype(), shape);
      const std::optional<std::string> difference = differenceOf(ours, key, traced);
      spdlog::debug("{} {}", key, difference.value_or("agrees"));
      if (difference) {
        found.first = value;
        found.agreeing.erase(value);  // If this launch only copied it.
        found.isNanInArtifact = hasNan(ours);
        found.isNanInEager = hasNan(theirs->second);
      } else if (!isInconclusive(key, traced)) {
        found.agreeing.insert(value);
      }
    });
  }
  return found;
}

}  // namespace aotc::diagnostics::verify
