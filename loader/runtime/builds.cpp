#include "loader/runtime/builds.h"

#include <algorithm>

#include "loader/format/abi.h"
#include "loader/names.h"

namespace aotc::loader {
namespace {

/// Empty for any.
std::string_view wantedDevice(aotc_device device) {
  const auto [type, id] = device;
  if ((type != 0 && type != AOTC_CPU && type != AOTC_CUDA) || id < -1) {
    throw Error(Code::BadInput, "there is no device of type ", type, " with id ", id);
  }
  if (type == 0) return {};
  return type == AOTC_CUDA ? "cuda" : "cpu";
}

}  // namespace

Metadata chooseBuild(const Metadata& artifact, const aotc_load_options& options) {
  const std::string_view device = wantedDevice(options.device);
  bool hasDevice = false;
  std::vector<std::string_view> others;
  for (const Metadata& build : artifact.builds()) {
    if (device.empty() || device == build->device) {
      if (std::cmp_equal(build->rank, options.rank)) return build;
      hasDevice = true;
    } else if (std::ranges::count(others, build->device) == 0) {
      others.emplace_back(build->device);
    }
  }
  if (hasDevice) {
    const uint32_t last = std::max(artifact->rank_count, 1U) - 1;
    throw Error(Code::Incompatible, "the artifact has no shard for rank ", options.rank,
                last == 0 ? "; it has only rank " : "; it has the ranks 0 to ", last);
  }
  std::string names;
  for (const std::string_view name : others)
    names += concat(names.empty() ? "'" : ", '", name, "'");
  throw Error(Code::Incompatible, "the artifact is for the device", others.size() > 1 ? "s " : " ",
              names, "; export it again with --device ", device);
}

Pieces storedWeights(const Metadata& build, const container::Container& artifact) {
  const schema::Weights* weights = build->weights;
  if (weights == nullptr) throw Error(Code::Corrupt, "the artifact does not describe its weights");
  const auto require = [](bool holds) {
    if (holds) return;
    throw Error(Code::Corrupt, "the artifact's weights do not have the size that it records");
  };
  const Bytes part = artifact.bytes(container::kWeightsPart);
  Pieces pieces;
  for (const auto* extent : std::span(weights->extents, weights->n_extents)) {
    require(extent->offset % AOTC_ABI_ALIGNMENT == 0 && extent->offset <= part.size() &&
            extent->bytes <= part.size() - extent->offset);
    pieces.push_back(part.subspan(extent->offset, extent->bytes));
  }
  if (pieces.empty()) pieces = {part};
  require(weights->fixed_bytes <= weights->bytes && weights->fixed_bytes <= pieces[0].size());
  require(sizeOf(pieces) == (weights->external != 0 ? weights->fixed_bytes : weights->bytes));
  require(pieces.size() == 1 || std::string_view(build->device) != "cpu");
  return pieces;
}

Pieces tablesIn(Bytes block, const schema::Weights& weights) {
  Pieces tables;
  for (const auto* table : std::span(weights.tables, weights.n_tables)) {
    if (table->offset <= block.size() && table->bytes <= block.size() - table->offset)
      tables.push_back(block.subspan(table->offset, table->bytes));
  }
  return tables;
}

std::vector<aotc_file> listFiles(const Metadata& build, const container::Container& artifact) {
  std::vector<aotc_file> files;
  for (const auto* file : std::span(build->files, build->n_files)) {
    const Bytes bytes = artifact.bytes(file->part);
    files.push_back({file->name, bytes.data(), bytes.size()});
  }
  return files;
}

}  // namespace aotc::loader
