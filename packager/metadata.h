#pragma once

#include "exporter/program.h"
#include "loader/artifact.pb.h"
#include "lowering/lower.h"

namespace aotc::packager {

format::DType dtypeOf(const ir::Tensor& tensor);

void describeSites(const lowering::Schedule& schedule, const ir::Graph& graph,
                   google::protobuf::RepeatedPtrField<format::Site>& sites);

/// Fills in an entry point but for its name and variants, and adds the foreign calls and the named
/// tuples that it needs to its build.
void describe(const exporter::Signature& signature, const lowering::Lowered& lowered,
              format::Entry& entry, format::Metadata& metadata);

/// Adds what a loader must have to run the schedule on a GPU.
void describeGpuNeeds(const lowering::Schedule& schedule, const std::vector<int>& architectures,
                      format::Metadata& metadata);

}  // namespace aotc::packager
