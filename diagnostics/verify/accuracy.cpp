#include "diagnostics/verify/accuracy.h"

#include <algorithm>

namespace aotc::diagnostics::verify {

std::vector<Accuracy> measureCall(const Subject& subject, const Tensors& actual,
                                  const Tensors& expected, bool isRandom, const std::string& call) {
  std::vector<Accuracy> all;
  const auto measure = [&](std::string_view kind, std::span<const loader::Port> ports) {
    for (size_t i = 0; i < ports.size(); ++i) {
      const std::string key = keyOf(kind, i);
      if (!actual.contains(key) || !expected.contains(key)) continue;
      if (isRandom && hasNoFixedElements(key, expected)) continue;
      const ErrorSums error(expected.at(key), actual.at(key));
      all.push_back({key, ports[i].name, error, call, error.relative()});
    }
  };
  measure(kOutput, subject.loaded().outputPorts());
  measure(kWritten, subject.loaded().inputPorts());
  return all;
}

bool accumulate(std::vector<Accuracy>& totals, const Accuracy& call) {
  const auto total = std::ranges::find(totals, call.key, &Accuracy::key);
  if (total == totals.end()) {
    totals.push_back(call);
    return true;
  }
  total->error.add(call.error);
  if (call.worstError <= total->worstError) return false;
  total->worstCall = call.worstCall;
  total->worstError = call.worstError;
  return true;
}

}  // namespace aotc::diagnostics::verify
