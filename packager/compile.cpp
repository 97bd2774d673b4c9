#include "packager/compile.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "exporter/pt2/reader.h"
#include "loader/container_writer.h"
#include "loader/error.h"
#include "loader/metadata.h"
#include "packager/compiled.h"
#include "packager/foreign.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;

/// Neither the form nor compression is recorded, since `save` can change them.
void recordBuild(const exporter::Program& program, const CompileOptions& options,
                 const Settings& settings, format::Metadata& metadata) {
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
  std::map<std::string, std::string> recorded = settings.recorded;
  recorded["weights"] = options.externalWeights ? "external" : "embed";
  addAll(*metadata.mutable_options(), recorded);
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
  declareOperators(program.graph, options);

  const ir::Hash key = cache.isOn() ? cacheKeyOf(program, weights, settings) : ir::Hash();
  std::optional<Compiled> compiled = dump.isWanted() ? std::nullopt : findCompiled(cache, key);
  if (compiled) {
    spdlog::debug("cache hit: nothing is compiled");
  } else {
    compiled = compileProgram(program, weights, settings, stages, dump);
    storeCompiled(cache, key, *compiled);
  }
  refuseSharedState(weights, compiled->metadata);
  logForeignCalls(compiled->metadata);
  recordBuild(program, options, settings, compiled->metadata);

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
  const Settings settings(options);
  Stages stages(options);
  exporter::Program program = stages.run("reading", [&] { return exporter::readArchive(archive); });
  try {
    package(program, output, options, settings, stages);
  } catch (const UserError& error) {
    throw UserError("{}: {}", archive.string(), error.what());
  }
}

}  // namespace aotc::packager
