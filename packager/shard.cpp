#include "packager/shard.h"

#include <fnmatch.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "exporter/pt2/reader.h"
#include "loader/format/digest.h"
#include "packager/calibration.h"
#include "packager/foreign.h"
#include "support/compiler_error.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;

ir::Hash hashOfContents(const ArchivedWeight& weight) {
  format::Parameter layout = weight.description;
  layout.clear_names();
  layout.clear_saved_parts();
  const support::Pieces passing(weight.isMapped ? 1 : 0, weight.bytes);
  const loader::Digest digest =
      loader::digestOf({weight.bytes}, *support::ThreadPool::shared(), passing);
  return ir::Hash().add(layout.SerializeAsString()).add(loader::toHex(digest));
}

bool staysApart(const Bundle::Entry& entry, const ArchivedWeight& weight) {
  const auto isShared = [&](const std::string& name) {
    return std::ranges::any_of(entry.sharedState, [&](const Bundle::SharedState& pattern) {
      return fnmatch(pattern.glob.c_str(), name.c_str(), 0) == 0;
    });
  };
  return entry.ownsWeights && std::ranges::none_of(weight.description.names(), isShared);
}

class WeightDeduplicator {
 public:
  explicit WeightDeduplicator(Shard& shard) : shard_(shard) {}

  void run() {
    std::vector<Source>& sources = shard_.sources;
    const auto haveSameWeights = [](const Source& a, const Source& b) {
      return &a == &b || (a.archive == b.archive && !a.entry->ownsWeights && !b.entry->ownsWeights);
    };
    const bool hasSeveral = !std::ranges::all_of(
        sources, [&](const Source& source) { return haveSameWeights(source, sources[0]); });
    for (Source& source : sources) {
      const Source& first = *std::ranges::find_if(
          sources, [&](const Source& other) { return haveSameWeights(source, other); });
      if (&first != &source) {
        source.positions = first.positions;
        continue;
      }
      addConstants(source);
      addParameters(source, hasSeveral);
    }
    nameParameters();
  }

 private:
  void addConstants(Source& source) {
    std::vector<ArchivedWeight>& pool = shard_.weights.constants;
    for (const ArchivedWeight& weight : source.archive->weights.constants) {
      const auto [found, isNew] = constants_.try_emplace(hashOfContents(weight), pool.size());
      source.positions[weight.input] = found->second;
      if (!isNew) continue;
      shard_.constantHashes.push_back(found->first);
      // Archives may have different constants of one name, and no checkpoint names them.
      format::Parameter& description = pool.emplace_back(weight).description;
      description.clear_names();
      description.add_names(fmt::format("constant {}", found->second));
    }
  }

  void addParameters(Source& source, bool compares) {
    const std::vector<ArchivedWeight>& own = source.archive->weights.parameters;
    std::vector<ArchivedWeight>& pool = shard_.weights.parameters;
    std::vector<ir::Hash> hashes(own.size());
    if (compares) std::ranges::transform(own, hashes.begin(), hashOfContents);
    // Its own parameters stay apart, so they match only those of earlier archives, each once.
    std::multimap<ir::Hash, size_t> candidates = parameters_;
    for (size_t i = 0; i < own.size(); ++i) {
      const auto [begin, end] = candidates.equal_range(hashes[i]);
      const auto match = std::find_if(begin, end, [&](const auto& candidate) {
        const auto& names = pool[candidate.second].description.names();
        return std::ranges::find_first_of(names, own[i].description.names()) != names.end();
      });
      const bool isApart = staysApart(*source.entry, own[i]);
      if (isApart || match == end) {
        if (!isApart) parameters_.emplace(hashes[i], pool.size());
        source.positions[own[i].input] = pool.size();
        pool.push_back(own[i]);
        continue;
      }
      source.positions[own[i].input] = match->second;
      pool[match->second].description.mutable_names()->MergeFrom(own[i].description.names());
      candidates.erase(match);
    }
  }

  void nameParameters() {
    const auto forEachName = [this](const auto& visit) {
      for (const Source& source : shard_.sources) {
        for (const ArchivedWeight& weight : source.archive->weights.parameters) {
          for (const std::string& name : weight.description.names())
            visit(source, name, source.positions.at(weight.input));
        }
      }
    };
    std::map<std::string, std::set<size_t>> meanings;
    forEachName([&](const Source&, const std::string& name, size_t position) {
      meanings[name].insert(position);
    });
    for (ArchivedWeight& weight : shard_.weights.parameters) weight.description.clear_names();
    forEachName([&](const Source& source, const std::string& name, size_t position) {
      const std::string key = meanings[name].size() == 1 ? name : source.entry->name + ":" + name;
      format::Parameter& description = shard_.weights.parameters[position].description;
      if (std::ranges::count(description.names(), key) == 0) description.add_names(key);
    });
  }

  Shard& shard_;
  std::map<ir::Hash, size_t> constants_;
  std::multimap<ir::Hash, size_t> parameters_;
};

size_t countRanks(const Bundle& bundle) {
  const auto count = [](const Bundle::Entry& entry) { return entry.archives.size(); };
  const Bundle::Entry& widest = *std::ranges::max_element(bundle.entries, {}, count);
  for (const Bundle::Entry& entry : bundle.entries) {
    if (count(entry) == 1 || count(entry) == count(widest)) continue;
    throw UserError("{}: '{}' has archives for {} ranks, but '{}' for {}", entry.origin, entry.name,
                    count(entry), widest.name, count(widest));
  }
  return count(widest);
}

}  // namespace

std::vector<Shard> readShards(const Bundle& bundle, const CompileOptions& options) {
  std::map<fs::path, std::shared_ptr<Archive>> archives;
  std::vector<Shard> shards(countRanks(bundle));
  for (size_t rank = 0; rank < shards.size(); ++rank) {
    for (const Bundle::Entry& entry : bundle.entries) {
      const fs::path& path = entry.archives[entry.archives.size() == 1 ? 0 : rank];
      const std::string origin = (entry.origin.empty() ? "" : entry.origin + ": ") + path.string();
      std::shared_ptr<Archive>& archive = archives[path];
      if (!archive) {
        archive = std::make_shared<Archive>();
        archive->program =
            withErrorContext(entry.origin, [&] { return exporter::readArchive(path); });
        for (const std::string& warning : archive->program.warnings) {
          spdlog::warn("{}: {}", path.string(), warning);
        }
        withErrorContext(origin, [&] {
          if (archive->program.lacksGuards) {
            throw UserError(
                "torch {} does not record what tracing assumed about its dynamic sizes\n"
                "  help: export again with torch 2.9 or newer",
                archive->program.torchVersion);
          }
          if (options.calibration) extendFor(*options.calibration, archive->program);
          archive->weights = listWeights(archive->program);
          declareOperators(archive->program.graph, options);
        });
      }
      shards[rank].sources.push_back({&entry, archive, origin});
    }
    WeightDeduplicator(shards[rank]).run();
  }
  return shards;
}

std::string hashOfArchives(const std::vector<Shard>& shards) {
  std::set<const Archive*> seen;
  support::Pieces files;
  support::Pieces passing;
  for (const Shard& shard : shards) {
    for (const Source& source : shard.sources) {
      if (!seen.insert(source.archive.get()).second) continue;
      files.push_back(source.archive->program.archive);
      if (source.archive->program.isMapped) passing.push_back(files.back());
    }
  }
  return loader::toHex(loader::digestOf(files, *support::ThreadPool::shared(), passing));
}

}  // namespace aotc::packager
