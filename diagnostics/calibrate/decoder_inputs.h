// From tokens alone to the inputs of the entry points that docs/decoders.md describes.
#pragma once

#include <string_view>
#include <vector>

#include "diagnostics/calibrate/samples.h"

namespace aotc::diagnostics::calibrate {

/// The file of an artifact that gives the sizes of a decoder's cache.
constexpr std::string_view kCacheSizes = "decoder.json";

/// From the contents of that file. 0 if they do not say, and so the model is no decoder.
int64_t blockSizeIn(std::string_view cacheSizes);

/// Whether the entry point is a decoder's, and the sample has just what a tokenizer gives:
/// `input_ids`, and perhaps `attention_mask`.
bool isPromptFor(const Sample& sample, const Entry& entry, int64_t blockSize);

/// One for each row of such a sample, with `input_ids` of [1, tokens] and no padding. Throws
/// UserError.
std::vector<Sample> sequencesOf(const Sample& prompt);

/// Those with which the entry point starts that sequence.
std::vector<Argument> decoderInputsFor(const Sample& sequence, const Entry& entry,
                                       int64_t blockSize);

}  // namespace aotc::diagnostics::calibrate
