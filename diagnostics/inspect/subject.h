// What `aotc inspect` looks at, read and checked. None of its code runs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "packager/dry_run.h"
#include "packager/provenance.h"

namespace aotc::diagnostics::inspect {

/// An entry point, or one of its specializations.
struct Routine {
  const format::Entry* entry;
  /// Null for an entry point.
  const format::Entry* general;
  format::Provenance provenance;

  const format::Node& node(uint32_t position) const {
    return provenance.nodes(static_cast<int>(position));
  }
  const std::string& text(uint32_t position) const {
    return provenance.texts(static_cast<int>(position));
  }
  const format::Kernel& kernelOf(int launch) const {
    return entry->kernels(static_cast<int>(entry->launches(launch).kernel()));
  }
};

struct Build {
  const format::Metadata* metadata;
  /// Each entry point, followed by its specializations.
  std::vector<Routine> routines;
};

/// What an artifact's container says.
struct Artifact {
  /// "binary" or "unpacked".
  std::string form;
  std::string contentId;
  bool isCompressed;
  uint64_t codeBytes;
  uint64_t weightBytes;
  format::Metadata metadata;
};

/// Of an artifact that has just been written, so that its weights need no checking. Throws
/// UserError.
format::Metadata readMetadata(const std::filesystem::path& path);

/// Whether it is a .pt2, by its first bytes or else by its name.
bool isArchive(const std::filesystem::path& path);

/// An artifact, or an archive with what it would compile to.
struct Subject {
  /// Throws UserError.
  explicit Subject(const std::filesystem::path& path);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  const format::Metadata& metadata() const { return *builds.at(0).metadata; }
  /// Whether there are kernels to tell of.
  bool compiles() const { return !archive || archive->problem.empty(); }

  /// The path's last part.
  std::string name;
  /// Just one of the two is set, and the builds point into it.
  std::optional<Artifact> artifact;
  std::optional<packager::DryRun> archive;
  std::vector<Build> builds;
};

}  // namespace aotc::diagnostics::inspect
