// Mutates one entry of a zip archive, which random edits of the whole file would only break.
// A target includes it to have libFuzzer use it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "exporter/pt2/zip.h"
#include "support/compiler_error.h"
#include "tests/exporter/archives.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t maxSize);

// NOLINTNEXTLINE(misc-definitions-in-headers): libFuzzer finds it by name.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t maxSize,
                                          unsigned seed) {
  using namespace aotc::exporter;  // NOLINT(google-build-using-namespace)
  std::minstd_rand random(seed);
  Entries entries;
  std::vector<std::string> parsed;
  try {
    const Zip zip({std::as_bytes(std::span(data, size))});
    for (const std::string& name : zip.names()) {
      entries[name] = zip.read(name).text();
      const bool isParsed = name.ends_with(".json") || name.ends_with(".pkl") ||
                            name.ends_with(".pt") || name.ends_with(".npy");
      if (isParsed) parsed.insert(parsed.end(), 1 + entries[name].size() / 1000, name);
    }
  } catch (const aotc::UserError&) {
    parsed.clear();
  }
  if (parsed.empty() || random() % 8 == 0) return LLVMFuzzerMutate(data, size, maxSize);

  std::string& text = entries[parsed[random() % parsed.size()]];
  // Within one token, JSON stays well formed more often than not.
  const size_t begin = text.starts_with('{') && random() % 4 != 0
                           ? text.find_last_of("\" ", random() % text.size()) + 1
                           : 0;
  const size_t end = begin != 0 ? text.find_first_of("\",}", begin) : text.size();
  std::string part = text.substr(begin, end - begin);
  const size_t before = part.size();
  part.resize(before + 64);
  part.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(part.data()), before, part.size()));
  text.replace(begin, before, part);

  const Bytes zipped = mapFile(TemporaryFile(entries, /*deflate=*/random() % 64 == 0).path());
  if (zipped.data.size() > maxSize) return LLVMFuzzerMutate(data, size, maxSize);
  std::ranges::copy(zipped.text(), data);
  return zipped.data.size();
}
