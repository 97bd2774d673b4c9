// An input is a .pt2 file. What the reader accepts must be a valid graph.
#include <spdlog/spdlog.h>

#include "exporter/pt2/reader.h"
#include "ir/verify.h"
#include "tests/fuzz/zip_mutator.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  spdlog::set_level(spdlog::level::off);
  const aotc::exporter::TemporaryFile file(std::string(data, size));
  try {
    aotc::ir::verify(aotc::exporter::readArchive(file.path()).graph);
    aotc::exporter::readSampleInputs(file.path());
  } catch (const aotc::UserError&) {  // NOLINT(bugprone-empty-catch): a refusal is right.
  }
  return 0;
}
