#include "exporter/pt2/legacy.h"

#include <spdlog/spdlog.h>

namespace aotc::exporter::legacy {

std::optional<Archive::Layout> flatLayoutOf(const Zip& zip) {
  Archive::Layout flat{.program = "serialized_exported_program.json",
                       .sampleInputs = "serialized_example_inputs.pt",
                       .extraFolder = "extra_files/"};
  return zip.contains(flat.program) ? std::optional(std::move(flat)) : std::nullopt;
}

std::optional<std::map<std::string, SavedLeaf>> readPickled(const Zip& zip,
                                                            const Archive::Layout& layout,
                                                            Archive::Section section) {
  const char* flat =
      section == Archive::Section::Weights ? "serialized_state_dict.pt" : "serialized_constants.pt";
  const std::string pickle =
      layout.model.empty() ? flat : layout.folderOf(section) + layout.model + ".pt";
  if (!zip.contains(pickle) || zip.contains(layout.configOf(section))) return {};
  std::map<std::string, SavedLeaf> leaves;
  for (const SavedLeaf& leaf : readSaved(zip.read(pickle))) leaves[leaf.path] = leaf;
  return leaves;
}

void warnOfMissingGuards(const Json& program, const std::filesystem::path& path,
                         std::string_view torchVersion) {
  if (program.find("guards_code") != nullptr || program["range_constraints"].object().size() < 2)
    return;
  spdlog::warn(
      "{}: torch {} stores no guards, so a Python branch that compares two dynamic sizes is "
      "not checked; export with torch 2.9 or newer to keep them",
      path.string(), torchVersion);
}

}  // namespace aotc::exporter::legacy
