#include "cli/decoder.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "lowering/blame.h"

namespace aotc::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHelp =
    "\n  help: set AOTC_PYTHON to a Python that has aotc and transformers";

/// By default that of the environment into which this program was installed.
std::string findPython() {
  const char* named = std::getenv("AOTC_PYTHON");  // NOLINT(concurrency-mt-unsafe)
  if (named != nullptr && *named != '\0') return named;
  std::error_code ignored;
  const fs::path beside = fs::read_symlink("/proc/self/exe", ignored).replace_filename("python3");
  return access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

void runPython(const Manifest::Decoder& decoder, const packager::ScratchDirectory& scratch) {
  // With -P, nothing is imported from the working directory.
  std::vector<std::string> words = {findPython(),    "-P",           "-m",
                                    "aotc._decoder", scratch.path(), decoder.table};
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  pid_t child = 0;
  if (const int error =
          posix_spawnp(&child, pointers[0], nullptr, nullptr, pointers.data(), environ)) {
    throw UserError("cannot run {}: {}{}", words[0], std::strerror(error), kHelp);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (std::ifstream message(scratch.file("error.txt")); message) {
    throw UserError("{}", std::string(std::istreambuf_iterator<char>(message), {}));
  }
  if (WIFSIGNALED(status))
    throw UserError("{} was killed by signal {}", words[0], WTERMSIG(status));
  if (status != 0) throw UserError("{} could not export the decoder{}", words[0], kHelp);
}

}  // namespace

void addDecoder(Manifest& manifest, const packager::ScratchDirectory& scratch) {
  const std::string& origin = manifest.decoder->origin;
  lowering::blame(origin, [&] { runPython(*manifest.decoder, scratch); });
  Manifest made = readManifest(scratch.file("decoder.toml"));
  std::vector<packager::Bundle::Entry>& entries = manifest.bundle.entries;
  for (packager::Bundle::Entry& entry : made.bundle.entries) {
    entry.origin = origin;
    const auto same = std::ranges::find(entries, entry.name, &packager::Bundle::Entry::name);
    if (same == entries.end()) continue;
    throw UserError("{}: the decoder has an entry point '{}' already", same->origin, entry.name);
  }
  entries.insert(entries.begin(), made.bundle.entries.begin(), made.bundle.entries.end());
  manifest.bundle.files.merge(made.bundle.files);
  manifest.options.labels.merge(made.options.labels);
}

}  // namespace aotc::cli
