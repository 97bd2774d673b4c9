#include "packager/compile.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "exporter/pt2/reader.h"
#include "kernels/target.h"
#include "loader/container_writer.h"
#include "loader/cpu.h"
#include "loader/error.h"
#include "loader/metadata.h"
#include "packager/compiled.h"
#include "packager/foreign.h"

namespace aotc::packager {
namespace {

using lowering::Precision;

bool namesGpu(const std::string& target) { return target.starts_with("sm_"); }

/// Best first, since the loader takes the first that runs.
std::vector<std::string> chooseProcessors(std::vector<std::string> targets) {
  const std::string host(loader::hostTarget());
  if (targets.empty() && host.starts_with("x86-64")) targets = {"x86-64-v3", "x86-64-v4"};
  if (targets.empty()) targets = {host};
  std::ranges::replace(targets, "native", host);
  for (const std::string& name : targets) {
    if (namesGpu(name)) throw UserError("{} is a GPU\n  help: add --device cuda", name);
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

Precision choosePrecision(const CompileOptions& options) {
  if (options.precision.empty() && !options.keepFloat32.empty()) {
    throw UserError("--keep-float32 has no effect without --precision");
  }
  if (options.precision.empty()) return Precision::Full;
  if (options.precision == "bfloat16") return Precision::BFloat16;
  if (options.precision == "float16") return Precision::Float16;
  if (options.precision != "tf32") {
    throw UserError("there is no precision '{}'; expected tf32, bfloat16 or float16",
                    options.precision);
  }
  if (options.device == "cuda") return Precision::Tf32;
  throw UserError("only a GPU has tf32\n  help: add --device cuda, or choose bfloat16 or float16");
}

}  // namespace

Settings::Settings(const CompileOptions& options) : sourceInfo(options.sourceInfo) {
  std::vector<std::string> names;
  if (options.device == "cuda") {
    std::set<int> architectures;
    std::vector<std::string> hosts;
    for (const std::string& name : options.targets) {
      const bool namesHost = name == "native" || name == "aarch64" || name.starts_with("x86-64");
      namesHost ? hosts.push_back(name)
                : void(architectures.insert(kernels::cuda::architectureOf(name)));
    }
    if (architectures.empty()) architectures = {80, 90};
    // The host does nothing but launch kernels.
    targets = {
        std::string(kernels::lowestOf(kernels::findTarget(chooseProcessors(hosts)[0])).name)};
    lowering.device = lowering::Device::Cuda;
    assembler.emplace(std::vector(architectures.begin(), architectures.end()));
    for (const int architecture : architectures)
      names.push_back(fmt::format("sm_{}", architecture));
  } else if (options.device == "cpu") {
    targets = chooseProcessors(options.targets);
  } else {
    throw UserError("there is no device '{}'; expected cpu or cuda", options.device);
  }
  lowering.precision = choosePrecision(options);
  lowering.keepFloat32 = options.keepFloat32;

  names.insert(names.end(), targets.rbegin(), targets.rend());
  recorded = {{"device", options.device},
              {"source-info", options.sourceInfo ? "yes" : "no"},
              {"target", fmt::format("{}", fmt::join(names, ","))}};
  if (!options.precision.empty()) recorded["precision"] = options.precision;
  if (!options.keepFloat32.empty())
    recorded["keep-float32"] = fmt::format("{}", fmt::join(options.keepFloat32, " "));
}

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
