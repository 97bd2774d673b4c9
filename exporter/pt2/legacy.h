// All that is special about archives from torch 2.7 and 2.8. The first has no folders, both have
// one pickle for all weights, and neither has guards.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "exporter/pt2/archive.h"

namespace aotc::exporter::legacy {

/// None unless it is from torch 2.7.
std::optional<Archive::Layout> flatLayoutOf(const Zip& zip);

/// A section's tensors by name. None if it has a config, as since torch 2.9.
std::optional<std::map<std::string, SavedLeaf>> readPickled(const Zip& zip,
                                                            const Archive::Layout& layout,
                                                            Archive::Section section);

/// Warns if the program might have had guards that were not saved.
void warnOfMissingGuards(const Json& program, const std::filesystem::path& path,
                         std::string_view torchVersion);

}  // namespace aotc::exporter::legacy
