#pragma once

#include <string>
#include <vector>

#include "exporter/program.h"
#include "loader/artifact.pb.h"
#include "lowering/lower.h"
#include "packager/compile.h"

namespace aotc::packager {

inline constexpr const char* kEntryName = "forward";

/// The metadata of an artifact whose functions run `lowered` on each of `targets`, in that order.
format::Metadata describe(const exporter::Program& program, const lowering::Lowered& lowered,
                          const std::vector<std::string>& targets, const CompileOptions& options);

}  // namespace aotc::packager
