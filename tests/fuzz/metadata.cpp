// An input is loaded as an artifact, and then as the metadata of one whose checksums are right.
// No entry point runs: an artifact's code is trusted to agree with its metadata.
#include "loader/format/metadata.h"

#include <aotc/artifact.h>
#include <zstd.h>

#include "loader/format/container_forms.h"
#include "loader/runtime/weight_recipe.h"
#include "support/error.h"
#include "tests/exporter/archives.h"

namespace aotc {
namespace {

template <typename Action>
void allowingRefusal(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == AOTC_INTERNAL) throw;
  } catch (const support::Error& error) {
    if (error.code() == support::Code::Internal) throw;
  }
}

void loadWithMetadata(support::Bytes message) {
  static const support::Mapping code = contentsOf(support::openToRead(AOTC_TEST_MODEL));
  static const std::array<std::byte, 32> weights{};
  std::vector<std::byte> frame(ZSTD_compressBound(message.size()));
  frame.resize(ZSTD_compress(frame.data(), frame.size(), message.data(), message.size(), 1));
  const loader::Metadata metadata(frame);
  metadata.toJson();
  if (metadata->weights != nullptr)
    allowingRefusal([&] { loader::WeightRecipe{*metadata->weights}; });

  container::Container artifact{.parts = {{std::string(container::kCodePart), {code.bytes()}},
                                          {std::string(container::kMetadataPart), {frame}},
                                          {std::string(container::kWeightsPart), {weights}}}};
  for (container::Part& part : artifact.parts) part.digest = container::serialDigest(part.pieces);
  const exporter::TemporaryFile file(std::string{});
  save(artifact, file.path(), container::Format::Binary);
  const auto model = CompiledArtifact::load(file.path(), {.threads = 1});
  model.info();
  for (const Port& state : model.state()) model.write(state.name, model.read(state.name));
}

}  // namespace
}  // namespace aotc

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  aotc::allowingRefusal([&] { aotc::CompiledArtifact::load(data, size, {.threads = 1}); });
  aotc::allowingRefusal([&] { aotc::loadWithMetadata({data, size}); });
  return 0;
}
