#include "diagnostics/inspect/subject.h"

#include <fstream>

#include "loader/format/container.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::inspect {
namespace {

namespace fs = std::filesystem;

Artifact readArtifact(const fs::path& path) {
  return withErrorContext(path.string(), [&] {
    const container::Container found = container::read(path, {}, *support::ThreadPool::shared());
    return Artifact{.form = found.format == container::Format::Binary ? "binary" : "unpacked",
                    .contentId = found.contentId(),
                    .isCompressed = found.wasCompressed,
                    .codeBytes = support::sizeOf(found.part(container::kCodePart).pieces),
                    .weightBytes = found.bytes(container::kWeightsPart).size(),
                    .metadata = packager::parseMetadata(found.bytes(container::kMetadataPart))};
  });
}

Build buildOf(const format::Metadata& metadata) {
  if (metadata.entries().empty()) throw UserError("the artifact has no entry point");
  Build build{&metadata};
  for (const format::Entry& entry : metadata.entries()) {
    const size_t general = build.routines.size();
    build.routines.push_back({&entry, nullptr, packager::provenanceOf(entry, metadata)});
    for (const format::Entry& special : entry.specializations()) {
      build.routines.push_back(
          {&special, &entry,
           packager::provenanceOf(special, metadata, &build.routines[general].provenance)});
    }
  }
  return build;
}

}  // namespace

format::Metadata readMetadata(const fs::path& path) {
  return withErrorContext(path.string(), [&] {
    const container::Container found =
        container::read(path, {.verifyWeights = false}, *support::ThreadPool::shared());
    return packager::parseMetadata(found.bytes(container::kMetadataPart));
  });
}

bool isArchive(const fs::path& path) {
  std::string start(2, '\0');
  if (fs::is_regular_file(path)) std::ifstream(path).read(start.data(), std::ssize(start));
  return start == "PK" ||
         (path.extension() == ".pt2" && start != "\177E" && !fs::is_directory(path));
}

Subject::Subject(const fs::path& path) : name((path / "").parent_path().filename()) {
  const format::Metadata& first = isArchive(path)
                                      ? archive.emplace(packager::dryRunOf(path)).metadata
                                      : artifact.emplace(readArtifact(path)).metadata;
  withErrorContext(path.string(), [&] {
    builds.push_back(buildOf(first));
    for (const format::Metadata& other : first.other_builds()) builds.push_back(buildOf(other));
  });
}

}  // namespace aotc::diagnostics::inspect
