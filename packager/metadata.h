#pragma once

#include "exporter/program.h"
#include "loader/artifact.pb.h"
#include "lowering/lower.h"

namespace aotc::packager {

inline constexpr const char* kEntryName = "forward";

format::DType dtypeOf(const ir::Tensor& tensor);

void describeSites(const lowering::Schedule& schedule, const ir::Graph& graph,
                   google::protobuf::RepeatedPtrField<format::Site>& sites);

/// The entry point, with no variants, and the state.
format::Metadata describe(const exporter::Signature& signature, const lowering::Lowered& lowered);

/// Adds what a loader must have to run the schedule on a GPU.
void describeGpuNeeds(const lowering::Schedule& schedule, const std::vector<int>& architectures,
                      format::Metadata& metadata);

}  // namespace aotc::packager
