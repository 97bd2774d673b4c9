// Guesses what a mistyped name was meant to be.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aotc::support {

/// A line to end a message with, or nothing if no name is close. One is close if it is a few
/// keystrokes away, if either of the two starts or ends with the other, or if they are synonyms.
std::string didYouMean(std::string_view typed, const std::vector<std::string_view>& known);

}  // namespace aotc::support
