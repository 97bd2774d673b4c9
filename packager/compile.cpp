#include "packager/compile.h"

#include <fcntl.h>
#include <llvm/Support/ConvertUTF.h>
#include <sys/stat.h>

#include <algorithm>
#include <future>

#include "loader/format/container_writer.h"
#include "loader/format/metadata.h"
#include "packager/blocks.h"
#include "packager/bundle.h"
#include "packager/compiled.h"
#include "packager/foreign.h"
#include "packager/weights_part.h"
#include "support/error.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;

/// The metadata can hold no other text.
void checkUtf8(const std::string& text, std::string_view what) {
  const auto* start = reinterpret_cast<const llvm::UTF8*>(text.data());
  if (llvm::isLegalUTF8String(&start, start + text.size()) != 0) return;
  throw UserError("{} '{}' is not UTF-8", what, text);
}

/// A bundle's extra files, as parts of the artifact.
class ExtraFiles {
 public:
  explicit ExtraFiles(const Bundle& bundle) {
    for (const auto& [name, path] : bundle.files) {
      checkUtf8(name, "the file name");
      withErrorContext(path.string(),
                       [&] { storage_.push_back(contentsOf(support::openToRead(path))); });
      format::File& file = *descriptions_.Add();
      file.set_name(name);
      file.set_part(partNameFor(name));
      file.set_bytes(storage_.back().size());
      parts_.push_back({file.part(), {storage_.back().bytes()}});
    }
  }

  const std::vector<container::Part>& parts() const { return parts_; }
  void describe(format::Metadata& metadata) const { *metadata.mutable_files() = descriptions_; }

 private:
  /// Such as "file0.tokenizer.json", for whoever looks at the unpacked form.
  std::string partNameFor(const fs::path& name) const {
    constexpr size_t kLongest = 48;
    std::string plain = name.filename().string().substr(0, kLongest);
    std::ranges::transform(plain, plain.begin(), [](unsigned char c) {
      return static_cast<char>(std::isalnum(c) != 0 || c == '.' ? std::tolower(c) : '_');
    });
    return fmt::format("file{}.{}", parts_.size(), plain);
  }

  std::vector<support::Mapping> storage_;
  google::protobuf::RepeatedPtrField<format::File> descriptions_;
  std::vector<container::Part> parts_;
};

/// Neither the form nor compression is recorded, since `save` can change them.
void recordBuild(const Build& build, const CompileOptions& options, format::Metadata& metadata) {
  metadata.set_abi_version(AOTC_ABI_VERSION);
  metadata.set_compiler_version(AOTC_VERSION);
  metadata.set_torch_version(build.shard->sources[0].archive->program.torchVersion);
  metadata.set_rank(build.rank);
  describeBlocks(*build.shard, metadata);
  const auto addAll = [](auto& labels, const std::map<std::string, std::string>& pairs) {
    for (const auto& [key, value] : pairs) {
      format::Label& label = *labels.Add();
      label.set_key(key);
      label.set_value(value);
    }
  };
  addAll(*metadata.mutable_labels(), options.labels);
  std::map<std::string, std::string> recorded = build.settings->recorded;
  metadata.set_device(recorded.at("device"));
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
    const container::Container found = container::read(output, {}, *support::ThreadPool::shared());
    return found.contentId() == contentId && found.format == formatOf(options) &&
           found.wasCompressed == options.compress &&
           utimensat(AT_FDCWD, output.c_str(), nullptr, 0) == 0;
  } catch (const support::Error&) {
    return false;
  }
}

/// Returns the content id.
std::string write(Compiled& compiled, const std::vector<Build>& builds, const ExtraFiles& files,
                  const fs::path& output, const CompileOptions& options, Stages& stages) {
  const std::vector<format::Metadata*> described = compiled.builds();
  support::Pieces blocks = compiled.fixedWeights;
  std::vector<support::Mapping> prepared(builds.size());
  support::Pieces spilled;
  stages.run("preparing weights", [&] {
    for (size_t i = 0; i < builds.size(); ++i) {
      const format::Weights& block = described[i]->weights();
      if (options.externalWeights || block.bytes() == block.fixed_bytes()) continue;
      prepared[i] = prepareWeights(compiled, builds[i], block, blocks[i], options.spillsWeights);
      blocks[i] = prepared[i].bytes();
      if (options.spillsWeights) spilled.push_back(blocks[i]);
    }
    return true;
  });
  support::WriteHints hints{.spent = builds.size() == 1 ? prepared[0].bytes() : support::Bytes(),
                            .isTemporary = !options.sync};
  for (size_t i = 0; i < builds.size(); ++i) {
    for (const format::Extent& table : described[i]->weights().tables()) {
      if (table.offset() < blocks[i].size())
        hints.tables.push_back(blocks[i].subspan(table.offset(), table.bytes()));
    }
  }
  return stages.run("writing", [&] {
    return container::write(output,
                            {.code = support::bytesOf(compiled.code),
                             .metadata = &compiled.metadata,
                             .weights = layOutWeights(described, blocks),
                             .compressWeights = options.compress,
                             .hints = hints,
                             .extras = files.parts(),
                             .passing = spilled},
                            formatOf(options));
  });
}

}  // namespace

void compile(const Bundle& bundle, const fs::path& output, const CompileOptions& options) {
  const std::vector<Settings> devices = settingsFor(options);
  for (const auto& [key, value] : options.labels) checkUtf8(key + '=' + value, "the label");
  // Every stage uses it, and its threads would otherwise end with each loop.
  const auto pool = support::ThreadPool::shared();
  Stages stages(options);
  const std::vector<Shard> shards =
      stages.run("reading", [&] { return readShards(bundle, options); });
  // Meanwhile, since lowering leaves all cores but one idle.
  std::future<std::string> hashing = std::async([&shards] { return hashOfArchives(shards); });
  const ExtraFiles files(bundle);
  std::vector<Build> builds;
  for (const Settings& settings : devices) {
    for (uint32_t rank = 0; rank < shards.size(); ++rank)
      builds.push_back({&shards[rank], &settings, rank});
  }

  Dump dump(options.dumpDirectory);
  const Cache cache = options.useCache ? Cache::fromEnvironment() : Cache();
  const ir::Hash key = cache.isOn() ? cacheKeyOf(builds) : ir::Hash();
  std::optional<Compiled> compiled = dump.isWanted() ? std::nullopt : findCompiled(cache, key);
  if (compiled) {
    spdlog::debug("cache hit: nothing is compiled");
  } else {
    compiled = compileBuilds(builds, stages, dump);
    storeCompiled(cache, key, *compiled);
  }
  logForeignCalls(compiled->metadata);
  const std::string sourceHash = hashing.get();
  for (size_t i = 0; format::Metadata * metadata : compiled->builds()) {
    recordBuild(builds[i++], options, *metadata);
    metadata->set_source_hash(sourceHash);
    metadata->set_rank_count(shards.size());
    files.describe(*metadata);
  }

  // The metadata has the archives' hash, so this key stands for the whole artifact.
  ir::Hash idKey = ir::Hash(key).add(compiled->metadata.SerializeAsString());
  for (const container::Part& file : files.parts()) idKey.add(support::textOf(file.pieces[0]));
  if (const std::optional<Cache::Entry> id = cache.find(idKey);
      id && refreshIfSame(output, support::textOf(id->items[0]), options)) {
    spdlog::debug("{} is up to date", output.string());
    return;
  }
  cache.store(idKey, {support::bytesOf(write(*compiled, builds, files, output, options, stages))});
}

void compile(const fs::path& archive, const fs::path& output, const CompileOptions& options) {
  compile(Bundle{.entries = {{.name = "forward", .archives = {archive}}}}, output, options);
}

void checkOptions(const CompileOptions& options) { settingsFor(options); }

}  // namespace aotc::packager
