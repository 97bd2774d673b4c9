#include "packager/compile.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "exporter/pt2/reader.h"
#include "kernels/target.h"
#include "loader/container_writer.h"
#include "loader/cpu.h"
#include "loader/error.h"
#include "loader/metadata.h"
#include "packager/compiled.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;

/// Best first, since the loader takes the first that runs.
std::vector<std::string> chooseTargets(const CompileOptions& options) {
  if (options.device != "cpu") {
    throw UserError("this release cannot compile for the device '{}'; expected cpu",
                    options.device);
  }
  const std::string host(loader::hostTarget());
  std::vector<std::string> targets = options.targets;
  if (targets.empty() && host.starts_with("x86-64")) targets = {"x86-64-v3", "x86-64-v4"};
  if (targets.empty()) targets = {host};
  std::ranges::replace(targets, "native", host);
  for (const std::string& name : targets) {
    if (kernels::findTarget(name).triple == kernels::findTarget(targets[0]).triple) continue;
    throw UserError("{} and {} cannot share an artifact\n  help: export once for each", targets[0],
                    name);
  }
  std::ranges::sort(targets, std::greater(), [](const std::string& name) {
    return std::pair(kernels::findTarget(name).vectorBytes, name);
  });
  targets.erase(std::ranges::unique(targets).begin(), targets.end());
  return targets;
}

/// Neither the form nor compression is recorded, since `save` can change them.
void recordBuild(const exporter::Program& program, const CompileOptions& options,
                 const std::vector<std::string>& targets, format::Metadata& metadata) {
  metadata.set_compiler_version(AOTC_VERSION);
  metadata.set_torch_version(program.torchVersion);
  metadata.set_source_hash(
      loader::toHex(digestOf({program.archive}, *loader::ThreadPool::shared())));
  metadata.set_device(options.device);
  const auto addAll = [](auto& labels, const std::map<std::string, std::string>& pairs) {
    for (const auto& [key, value] : pairs) {
      format::Label& label = *labels.Add();
      label.set_key(key);
      label.set_value(value);
    }
  };
  addAll(*metadata.mutable_labels(), options.labels);
  addAll(*metadata.mutable_options(),
         {{"device", options.device},
          {"source-info", options.sourceInfo ? "yes" : "no"},
          {"target", fmt::format("{}", fmt::join(targets.rbegin(), targets.rend(), ","))},
          {"weights", options.externalWeights ? "external" : "embed"}});
  if (!options.externalWeights) return;
  metadata.mutable_weights()->set_external(true);
  metadata.add_required_features(std::string(loader::kExternalWeightsFeature));
}

container::Format formatOf(const CompileOptions& options) {
  return options.unpacked ? container::Format::Unpacked : container::Format::Binary;
}

/// Whether `output` is a sound artifact with this id, in the form that is wanted. If so, its time
/// becomes now, as a build system expects.
bool refreshIfSame(const fs::path& output, std::string_view contentId,
                   const CompileOptions& options) {
  try {
    const container::Container found = container::read(output, {}, *loader::ThreadPool::shared());
    return found.contentId() == contentId && found.format == formatOf(options) &&
           found.wasCompressed == options.compress &&
           utimensat(AT_FDCWD, output.c_str(), nullptr, 0) == 0;
  } catch (const loader::Error&) {
    return false;
  }
}

void package(exporter::Program& program, const fs::path& output, const CompileOptions& options,
             const Settings& settings, Stages& stages) {
  Dump dump(options.dumpDirectory);
  const Cache cache = options.useCache ? Cache::fromEnvironment() : Cache();
  const ArchivedWeights weights = listWeights(program);

  const ir::Hash key = cache.isOn() ? cacheKeyOf(program, weights, settings) : ir::Hash();
  std::optional<Compiled> compiled = dump.isWanted() ? std::nullopt : findCompiled(cache, key);
  if (compiled) {
    spdlog::debug("cache hit: nothing is compiled");
  } else {
    compiled = compileProgram(program, weights, settings, stages, dump);
    storeCompiled(cache, key, *compiled);
  }
  refuseSharedState(weights, compiled->metadata);
  recordBuild(program, options, settings.targets, compiled->metadata);

  // The metadata has the archive's hash, so this key stands for the whole artifact.
  const ir::Hash idKey = ir::Hash(key).add(compiled->metadata.SerializeAsString());
  if (const std::optional<Cache::Entry> id = cache.find(idKey);
      id && refreshIfSame(output, loader::textOf(id->items[0]), options)) {
    spdlog::debug("{} is up to date", output.string());
    return;
  }

  const format::Weights& block = compiled->metadata.weights();
  const bool isAllFixed = options.externalWeights || block.bytes() == block.fixed_bytes();
  const loader::Mapping prepared = stages.run("preparing weights", [&] {
    return isAllFixed ? loader::Mapping() : prepareWeights(*compiled, weights);
  });
  const std::string contentId = stages.run("writing", [&] {
    return container::write(output,
                            {.code = loader::bytesOf(compiled->code),
                             .metadata = &compiled->metadata,
                             .weights = {isAllFixed ? compiled->fixedWeights : prepared.bytes()},
                             .compressWeights = options.compress,
                             .spent = prepared.bytes()},
                            formatOf(options));
  });
  cache.store(idKey, {loader::bytesOf(contentId)});
}

}  // namespace

void compile(const fs::path& archive, const fs::path& output, const CompileOptions& options) {
  const Settings settings{chooseTargets(options), options.sourceInfo};
  Stages stages(options);
  exporter::Program program = stages.run("reading", [&] { return exporter::readArchive(archive); });
  try {
    package(program, output, options, settings, stages);
  } catch (const UserError& error) {
    throw UserError("{}: {}", archive.string(), error.what());
  }
}

}  // namespace aotc::packager
