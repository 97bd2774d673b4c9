// Test vectors: a call of each entry point with eager's results, kept in parts of the artifact.
#pragma once

#include <filesystem>
#include <optional>

#include "diagnostics/verify/check.h"
#include "diagnostics/verify/subject.h"

namespace aotc::packager {
struct Bundle;
struct CompileOptions;
}  // namespace aotc::packager

namespace aotc::diagnostics::verify {

/// As `packager::compile`, with test vectors.
void compileWithTest(const packager::Bundle& bundle, const std::filesystem::path& output,
                     const packager::CompileOptions& options);

/// Those of an entry point, if the artifact has them. They point into it.
std::optional<Tensors> testOf(const container::Container& artifact, const format::Metadata& build,
                              int entry);

/// Whether they were made with the weights that are to be used: those of the checkpoint, or if that
/// is empty the artifact's.
bool suitsWeights(const Tensors& test, const container::Container& artifact,
                  const format::Metadata& build, int entry,
                  const std::filesystem::path& checkpoint);

/// Fills in the check.
void replay(Check& check, Subject& subject, const Tensors& test);

}  // namespace aotc::diagnostics::verify
