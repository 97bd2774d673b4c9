// The inputs that an artifact is verified on, and their sizes.
#pragma once

#include <optional>
#include <vector>

#include "diagnostics/options.h"
#include "diagnostics/verify/eager.h"
#include "diagnostics/verify/subject.h"

namespace aotc::diagnostics::verify {

/// One call that `--samples` asks for.
struct SampleCall {
  /// Such as "data/a.npz, rows 8 to 15".
  std::string origin;
  Tensors inputs;
};

struct Inputs {
  /// For each input: the user's tensor, or else the sample's, or else one that is made up.
  Tensors sample;
  /// What the user's sizes make of those, and none for what must stay as it is.
  Shapes shapes;
  /// Whether the user gave any tensors or sizes.
  bool areChosen;
  bool areMadeUp;
  /// If there are any, they take the place of all the above.
  std::vector<SampleCall> calls;
};

/// `zeros` is as for `Eager::vary`, but only for what is made up.
Inputs chooseInputs(const VerifyOptions& options, const Subject& subject,
                    const std::optional<Tensors>& sample, bool zeros = false);

/// Sizes to try beside the example's: smaller ones, larger ones, and each that has code of its own.
/// The model's guards may refuse some, so each comes with others to take its place.
std::vector<std::vector<Shapes>> otherSizes(const Subject& subject);

}  // namespace aotc::diagnostics::verify
