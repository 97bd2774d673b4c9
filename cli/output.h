// Checks of where a command is to write, made before it spends any time. They throw UserError.
#pragma once

#include <filesystem>
#include <string_view>

namespace aotc::cli {

/// The directory that is to hold `output` must exist, and be writable.
void checkOutputPlace(const std::filesystem::path& output);
/// Likewise, and anything that is at `output` must be a file.
void checkOutputFile(const std::filesystem::path& output);

/// `output` must not be `source`, which the message calls `what`. Either may be empty.
void refuseReplacing(const std::filesystem::path& source, std::string_view what,
                     const std::filesystem::path& output);

}  // namespace aotc::cli
