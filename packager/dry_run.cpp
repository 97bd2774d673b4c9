#include "packager/dry_run.h"

#include <algorithm>

#include "packager/blocks.h"
#include "packager/build.h"
#include "packager/metadata.h"
#include "packager/provenance.h"

namespace aotc::packager {
namespace {

int64_t bytesOfWeights(const exporter::Program& program) {
  std::map<const std::byte*, int64_t> storages;
  for (const auto& [input, weight] : program.weights) {
    if (weight.isBlank) continue;
    const ir::Tensor& tensor = program.graph[input];
    int64_t& bytes = storages[weight.storage];
    bytes = std::max(bytes, product(tensor.shape).hint() * byteSize(tensor.dtype));
  }
  int64_t total = 0;
  for (const auto& [storage, bytes] : storages) total += bytes;
  return total;
}

format::Metadata lowerAndDescribe(const Shard& shard, const Settings& settings) {
  std::vector<Routine> routines =
      std::move(lowerBuilds({{&shard, &settings, 0}}, [](const auto&...) {})[0]);
  format::Metadata metadata;
  describeState(routines, metadata);
  describeBlocks(shard, metadata);
  describe(routines[0], *metadata.add_entries(), metadata);
  return metadata;
}

}  // namespace

DryRun dryRunOf(const std::filesystem::path& archive) {
  const CompileOptions options;
  const Settings settings(options);
  const Bundle bundle{.entries = {{.name = "forward", .archives = {archive}}}};
  Shard shard = std::move(readShards(bundle, options)[0]);
  // With an origin, errors would be made anew, and lose their type.
  shard.sources[0].origin.clear();
  const exporter::Program& program = shard.sources[0].archive->program;

  DryRun dryRun{.weightBytes = bytesOfWeights(program)};
  for (const ir::Node* node : exportedNodes(program.graph)) ++dryRun.operators[node->op()];
  try {
    dryRun.metadata = lowerAndDescribe(shard, settings);
  } catch (const UserError& error) {
    dryRun.problem = error.what();
    if (const auto* refused = dynamic_cast<const lowering::Refused*>(&error))
      dryRun.refusals = refused->refusals();
    describeSignature(program.signature, program.graph, *dryRun.metadata.add_entries());
  }
  dryRun.metadata.mutable_entries(0)->set_name(bundle.entries[0].name);
  dryRun.metadata.set_torch_version(program.torchVersion);
  return dryRun;
}

}  // namespace aotc::packager
