// From tokens alone to the inputs of the entry points that docs/decoders.md describes.
#pragma once

#include <vector>

#include "diagnostics/calibrate/samples.h"

namespace aotc::diagnostics::calibrate {

/// Whether the entry point is a decoder's, and the sample has just what a tokenizer gives:
/// `input_ids`, and perhaps `attention_mask`.
bool isPromptFor(const Sample& sample, const Entry& entry, const CompiledArtifact& model);

/// One for each row of such a sample, with `input_ids` of [1, tokens] and no padding. Throws
/// UserError.
std::vector<Sample> sequencesOf(const Sample& prompt);

/// Those with which the entry point starts that sequence.
std::vector<Argument> decoderInputsFor(const Sample& sequence, const Entry& entry,
                                       const CompiledArtifact& model);

}  // namespace aotc::diagnostics::calibrate
