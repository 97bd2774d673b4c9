// The half of provenance.h that reads an artifact, and so trusts nothing.
#include <zstd.h>

#include <algorithm>
#include <utility>

#include "loader/format/metadata.h"
#include "lowering/indexing.h"
#include "packager/provenance.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::packager {
namespace {

bool parse(const std::string& frame, format::Provenance& provenance) {
  // zstd's codes for an unknown size and for a bad header are both above the limit.
  const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > loader::Metadata::kMaxBytes) return false;
  std::string bytes(size, '\0');
  return ZSTD_decompress(bytes.data(), size, frame.data(), frame.size()) == size &&
         provenance.ParseFromString(bytes);
}

bool isSound(const format::Provenance& provenance, const format::Entry& entry,
             const format::Metadata& build) {
  using std::ranges::all_of;
  const auto isText = [&](uint32_t text) { return std::cmp_less(text, provenance.texts_size()); };
  const auto isNode = [&](uint32_t node) { return std::cmp_less(node, provenance.nodes_size()); };
  const auto isSoundNode = [&](const format::Node& node) {
    return isText(node.op()) && isText(node.module()) && isText(node.source());
  };
  const auto isSoundWork = [&](const format::Work& work) {
    return all_of(work.nodes(), isNode) && (!work.has_equals() || isNode(work.equals().node())) &&
           all_of(work.shape(), [](int64_t size) { return size >= -1; }) &&
           std::ranges::is_permutation(work.order(), lowering::rowMajor(work.shape_size())) &&
           work.copied_bytes() >= 0;
  };
  const auto isSoundResult = [&](const format::NodeResult& result) {
    return result.name().empty() || isNode(result.node());
  };
  const auto isSoundCall = [&](const format::ForeignWork& work) {
    return std::cmp_less(work.call(), build.foreign_calls_size()) &&
           std::cmp_less(build.foreign_calls(static_cast<int>(work.call())).callee(),
                         build.foreign_operators_size()) &&
           all_of(work.nodes(), isNode) && all_of(work.results(), isSoundResult);
  };
  const auto hasKernel = [&](const format::Launch& launch) {
    return std::cmp_less(launch.kernel(), entry.kernels_size());
  };
  return provenance.launches_size() == entry.launches_size() &&
         provenance.scalars_size() == entry.inputs_size() &&
         all_of(provenance.nodes(), isSoundNode) && all_of(provenance.launches(), isSoundWork) &&
         all_of(provenance.foreign_calls(), isSoundCall) && all_of(entry.launches(), hasKernel);
}

}  // namespace

format::Provenance provenanceOf(const format::Entry& entry, const format::Metadata& build,
                                const format::Provenance* general) {
  format::Provenance provenance;
  const bool parses = entry.provenance().empty() || parse(entry.provenance(), provenance);
  if (entry.provenance().empty()) {
    while (provenance.launches_size() < entry.launches_size()) provenance.add_launches();
    while (provenance.scalars_size() < entry.inputs_size()) provenance.add_scalars();
  }
  if (general != nullptr) {
    *provenance.mutable_texts() = general->texts();
    *provenance.mutable_nodes() = general->nodes();
  }
  if (parses && isSound(provenance, entry, build)) return provenance;
  throw UserError("the artifact's description of the entry point '{}' is malformed", entry.name());
}

format::Metadata parseMetadata(support::Bytes compressed) {
  // The loader's reader applies the limits.
  const loader::Metadata read(compressed);
  std::vector<uint8_t> bytes(protobuf_c_message_get_packed_size(&read->base));
  protobuf_c_message_pack(&read->base, bytes.data());
  format::Metadata metadata;
  if (metadata.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return metadata;
  throw support::Error(support::Code::Corrupt,
                       "the artifact's metadata has text that is not UTF-8");
}

}  // namespace aotc::packager
