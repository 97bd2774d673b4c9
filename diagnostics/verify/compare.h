// Whether the artifact's results agree with eager's. docs/debugging.md gives the rules.
#pragma once

#include <optional>
#include <string>

#include "diagnostics/verify/tensors.h"

namespace aotc::diagnostics::verify {

// Here `expected` has eager's tensors and perhaps their sensitivity to rounding, under the keys
// that docs/format.md lists.

/// Such as "is 0.5 at [0, 3], where eager has 0.25". Nothing if they agree.
std::optional<std::string> differenceOf(const Tensor& actual, const std::string& key,
                                        const Tensors& expected);

/// Whether only its distribution or its dtype can be compared.
bool hasNoFixedElements(const std::string& key, const Tensors& expected);

/// Whether agreement says little, as it does of what is random or hangs on a close call.
bool isInconclusive(const std::string& key, const Tensors& expected);

/// Whether they agree within the plain tolerance, whatever their sensitivity.
bool agreesClosely(const Tensor& actual, const Tensor& eager);

struct Difference {
  std::string key;
  std::string text;
};

/// The first among the results that `expected` has, outputs before the rest.
std::optional<Difference> firstDifference(const Tensors& actual, const Tensors& expected);

}  // namespace aotc::diagnostics::verify
