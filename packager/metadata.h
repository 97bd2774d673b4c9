#pragma once

#include "exporter/program.h"
#include "loader/format/artifact.pb.h"
#include "lowering/lower.h"
#include "packager/build.h"

namespace aotc::packager {

format::DType dtypeOf(const ir::Tensor& tensor);

/// The graph may be an imported one, which has no layouts yet and may not show all its writes.
void describeSignature(const exporter::Signature& signature, const ir::Graph& graph,
                       format::Entry& entry);

void describeSites(const lowering::Schedule& schedule, const ir::Graph& graph,
                   google::protobuf::RepeatedPtrField<format::Site>& sites);

/// Fills in an entry point but for its name and variants, and adds the foreign calls and the named
/// tuples that it needs to its build.
void describe(const Routine& routine, format::Entry& entry, format::Metadata& metadata);

/// Adds what a loader must have to run the schedule on that device.
void describeNeeds(const lowering::Schedule& schedule, const kernels::Device& device,
                   format::Metadata& metadata);

}  // namespace aotc::packager
