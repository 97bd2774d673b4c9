#include "packager/decoder.h"

#include <algorithm>
#include <fstream>

#include "packager/python.h"
#include "support/compiler_error.h"
#include "support/process.h"

namespace aotc::packager {
namespace {

constexpr const char* kHelp =
    "\n  help: set AOTC_PYTHON to a Python that has aotc and transformers";

void runPython(const Manifest::Decoder& decoder, const support::ScratchDirectory& scratch) {
  // With -P, nothing is imported from the working directory.
  const std::vector<std::string> words = {findPython(),    "-P",           "-m",
                                          "aotc._decoder", scratch.path(), decoder.table};
  const int status = support::Process(words, {.help = kHelp}).wait();
  if (std::ifstream message(scratch.file("error.txt")); message) {
    throw UserError("{}", std::string(std::istreambuf_iterator<char>(message), {}));
  }
  if (status != 0) throw UserError("{} could not export the decoder{}", words[0], kHelp);
}

}  // namespace

void addDecoder(Manifest& manifest, const support::ScratchDirectory& scratch) {
  const std::string& origin = manifest.decoder->origin;
  withErrorContext(origin, [&] { runPython(*manifest.decoder, scratch); });
  Manifest made = readManifest(scratch.file("decoder.toml"));
  std::vector<Bundle::Entry>& entries = manifest.bundle.entries;
  for (Bundle::Entry& entry : made.bundle.entries) {
    entry.origin = origin;
    const auto same = std::ranges::find(entries, entry.name, &Bundle::Entry::name);
    if (same == entries.end()) continue;
    throw UserError("{}: the decoder has an entry point '{}' already", same->origin, entry.name);
  }
  entries.insert(entries.begin(), made.bundle.entries.begin(), made.bundle.entries.end());
  manifest.bundle.files.merge(made.bundle.files);
  manifest.options.labels.merge(made.options.labels);
  manifest.options.spillsWeights |= made.options.spillsWeights;
}

}  // namespace aotc::packager
