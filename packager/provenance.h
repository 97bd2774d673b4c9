// Where an entry point's launches came from, as provenance.proto records it.
#pragma once

#include <string>
#include <vector>

#include "loader/format/artifact.pb.h"
#include "packager/provenance.pb.h"
#include "support/memory.h"

namespace aotc::ir {
struct Graph;
struct Node;
}  // namespace aotc::ir

namespace aotc::packager {

struct Routine;

/// The nodes that provenance lists, in its order.
std::vector<const ir::Node*> exportedNodes(const ir::Graph& imported);

/// Only the texts and the nodes, as the compiler would record them for this graph of an archive.
format::Provenance describeNodes(const ir::Graph& imported);

/// As an entry holds it. `firstForeignCall` is the position of the routine's first among those of
/// its build.
std::string describeProvenance(const Routine& routine, int firstForeignCall);

/// Of an entry of `build`, or of one of the specializations of `general`, whose nodes it then has
/// too. All its positions are in range, and those of the entry's launches too; it has a `Work` for
/// each of these, whose order fits its shape. Throws UserError if it is malformed.
format::Provenance provenanceOf(const format::Entry& entry, const format::Metadata& build,
                                const format::Provenance* general = nullptr);

/// Parses an artifact's metadata part. Throws support::Error.
format::Metadata parseMetadata(support::Bytes compressed);

}  // namespace aotc::packager
