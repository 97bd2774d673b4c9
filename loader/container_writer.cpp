#include "loader/container_writer.h"

#include <zstd.h>

#include "loader/error.h"

namespace aotc::container {
namespace {

std::string compress(const std::string& bytes) {
  constexpr int kLevel = 9;
  std::string compressed(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size =
      ZSTD_compress(compressed.data(), compressed.size(), bytes.data(), bytes.size(), kLevel);
  if (ZSTD_isError(size) != 0) {
    throw loader::Error(loader::Code::Internal, "zstd: ", ZSTD_getErrorName(size));
  }
  compressed.resize(size);
  return compressed;
}

}  // namespace

void write(const std::filesystem::path& path, const Contents& contents, Format format) {
  const std::string metadata = compress(contents.metadata->SerializeAsString());
  Container container{.parts = {{std::string(kCodePart), {contents.code}},
                                {std::string(kMetadataPart), {loader::bytesOf(metadata)}},
                                {std::string(kWeightsPart), contents.weights}}};
  const auto pool = loader::ThreadPool::shared();
  for (Part& part : container.parts) part.digest = digestOf(part.pieces, *pool);
  save(container, path, format);
}

}  // namespace aotc::container
