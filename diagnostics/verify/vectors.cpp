#include "diagnostics/verify/vectors.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnostics/verify/accuracy.h"
#include "diagnostics/verify/eager.h"
#include "diagnostics/verify/weights.h"
#include "loader/format/container_writer.h"
#include "loader/runtime/builds.h"
#include "packager/blocks.h"
#include "packager/bundle.h"
#include "packager/provenance.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

namespace fs = std::filesystem;

/// The keys of the digests of weights.bin, and of each parameter.
constexpr const char* kBlock = "weights";
constexpr std::string_view kParameter = "weights/";
/// Marks a state tensor that the call starts with noise in.
constexpr std::string_view kNoise = "noise/";
/// A decoder's cache would outweigh the rest of the test.
constexpr size_t kMostStateBytes = size_t{1} << 20;

std::string partNameOf(const format::Metadata& build, int entry) {
  return fmt::format("test{}.safetensors", build.rank() * build.entries_size() + entry);
}

Tensor asTensor(const loader::Digest& digest) {
  return copyOf(Tensor::view(digest.data(), {std::ssize(digest)}).raw());
}

Tensor digestOf(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous() ? tensor : copyOf(tensor.raw());
  const support::Bytes bytes(loader::firstElement(dense.raw()), loader::denseBytes(dense.raw()));
  return asTensor(loader::digestOf({bytes}, *support::ThreadPool::shared()));
}

/// Leaves out state that has not changed or has no room, and its sensitivity.
void dropState(Tensors& results, const std::set<std::string>& same) {
  std::set<std::string> dropped = same;
  for (size_t bytes = 0; const auto& [key, tensor] : results) {
    if (!key.starts_with(kState) || same.contains(key)) continue;
    const size_t own = loader::denseBytes(tensor.raw());
    if (bytes + own > kMostStateBytes) {
      dropped.insert(key);
    } else {
      bytes += own;
    }
  }
  std::erase_if(results, [&](const auto& item) {
    return dropped.contains(item.first) ||
           dropped.contains(item.first.substr(item.first.find('/') + 1));
  });
}

Tensors record(const fs::path& path, const format::Metadata& build, const format::Entry& entry,
               const packager::CompileOptions& options) {
  const Archive archive(path);
  const std::optional<Tensors> sample = archive.sample();
  if (!sample) throw UserError("{} has no sample inputs", path.string());
  Eager eager(archive, build, entry, options.opLibraries, 0);
  Tensors test = eager.vary(*sample, exampleShapes(entry), 0);
  Eager::Call call = eager.call(test);
  if (const Tensors noise = noiseForBlankState(call.results, call.same); !noise.empty()) {
    eager.reset();
    eager.setState(noise);
    call = eager.call(test);
    for (const auto& [key, tensor] : noise) test.emplace(keyOf(kNoise, key), asTensor({}));
  }
  if (!call.error.empty()) {
    throw UserError("on the sample inputs of {}, eager raises {}", path.string(), call.error);
  }
  call.results.merge(eager.sensitivity());
  dropState(call.results, call.same);
  test.merge(call.results);
  for (const auto& [name, tensor] : archive.parameters()) {
    test.emplace(keyOf(kParameter, name), digestOf(tensor));
  }
  return test;
}

}  // namespace

void compileWithTest(const packager::Bundle& bundle, const fs::path& output,
                     const packager::CompileOptions& options) {
  const support::ScratchDirectory scratch;
  packager::CompileOptions plain = options;
  plain.compress = plain.unpacked = false;
  packager::compile(bundle, scratch.file("model.so"), plain);
  const container::Container artifact =
      container::read(scratch.file("model.so"), {}, *support::ThreadPool::shared());
  const format::Metadata metadata =
      packager::parseMetadata(artifact.bytes(container::kMetadataPart));
  const std::vector<std::byte> code = support::join(artifact.part(container::kCodePart).pieces);
  const container::Part& weights = artifact.part(container::kWeightsPart);
  container::Contents contents{code, &metadata, weights.pieces, options.compress};
  for (const loader::Metadata& build :
       loader::Metadata(artifact.bytes(container::kMetadataPart)).builds()) {
    const support::Pieces tables =
        loader::tablesIn(storedWeights(build, artifact)[0], *build->weights);
    std::ranges::copy(tables, std::back_inserter(contents.hints.tables));
  }
  for (const format::File& file : metadata.files())
    contents.extras.push_back(artifact.part(file.part()));

  std::vector<support::Mapping> files;
  // The first device's builds come first, and any other's share their tests.
  for (int rank = 0; std::cmp_less(rank, metadata.rank_count()); ++rank) {
    format::Metadata build = rank == 0 ? metadata : metadata.other_builds(rank - 1);
    packager::resizeState(build, build.example_blocks());
    for (int i = 0; i < build.entries_size(); ++i) {
      if (options.progress) options.progress("running eager", i, build.entries_size());
      const std::vector<fs::path>& archives = bundle.entries.at(i).archives;
      const std::string name = partNameOf(build, i);
      withErrorContext("cannot embed a test", [&] {
        Tensors test =
            record(archives.at(archives.size() == 1 ? 0 : rank), build, build.entries(i), options);
        test.emplace(kBlock, asTensor(weights.digest));
        writeFile(scratch.file(name), test);
      });
      files.push_back(contentsOf(support::openToRead(scratch.file(name))));
      contents.extras.push_back({name, {files.back().bytes()}});
    }
  }
  container::write(output, contents,
                   options.unpacked ? container::Format::Unpacked : container::Format::Binary);
}

std::optional<Tensors> testOf(const container::Container& artifact, const format::Metadata& build,
                              int entry) {
  const std::string name = partNameOf(build, entry);
  if (std::ranges::count(artifact.parts, name, &container::Part::name) == 0) return {};
  return unpack(artifact.bytes(name));
}

bool suitsWeights(const Tensors& test, const container::Container& artifact,
                  const format::Metadata& build, int entry, const fs::path& checkpoint) {
  if (checkpoint.empty()) {
    const auto recorded = test.find(kBlock);
    return recorded != test.end() &&
           isSame(recorded->second, asTensor(artifact.part(container::kWeightsPart).digest));
  }
  return std::ranges::all_of(
      readWeights(checkpoint, build, build.entries(entry)), [&](const auto& given) {
        const auto recorded = test.find(keyOf(kParameter, given.first));
        return recorded == test.end() || isSame(recorded->second, digestOf(given.second));
      });
}

void replay(Check& check, Subject& subject, const Tensors& test) {
  const bool isRandom =
      subject.entry().uses_seed() ||
      std::ranges::any_of(test, [](const auto& item) { return item.first.starts_with("spread/"); });
  std::set<std::string> noisy;
  for (const auto& [key, tensor] : test) {
    if (key.starts_with(kNoise)) noisy.insert(key.substr(kNoise.size()));
  }
  subject.setState(noiseForBlankState(subject.state(), noisy));
  const Tensors state = subject.state();
  const Outcome first = subject.call(test, 0);
  check.results = measureCall(subject, first.results, test, isRandom, "the embedded call");
  std::optional<Difference> difference;
  if (!first.error.empty() || firstDifference(first.results, test)) {
    difference = subject.differenceFrom(test, test, state, isRandom);
  }
  if (!difference) {
    check.message = "the embedded call agrees with eager, at " + subject.sizesOf(test) +
                    remarkOnRough(subject.roughAmong(first.results, test));
    return;
  }
  check.status = Check::Status::Failed;
  check.message = subject.explain(*difference) + "\n  help: --against MODEL.pt2 finds the node";
}

}  // namespace aotc::diagnostics::verify
