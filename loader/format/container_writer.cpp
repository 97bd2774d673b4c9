#include "loader/format/container_writer.h"

#include <zstd.h>

#include <algorithm>

#include "loader/names.h"

namespace aotc::container {
namespace {

using support::Bytes;
using support::Mapping;
using support::Pieces;

/// Empty if memory runs out. `room` has ZSTD_compressBound bytes.
Bytes compress(Bytes bytes, std::span<std::byte> room, int level) noexcept {
  const size_t size = ZSTD_compress(room.data(), room.size(), bytes.data(), bytes.size(), level);
  return room.first(ZSTD_isError(size) != 0 ? 0 : size);
}

void checkCompressed(Bytes frame) {
  if (frame.empty()) throw support::Error(support::Code::OutOfMemory, "zstd ran out of memory");
}

/// Frames that threads can expand independently. They point into `storage`.
Pieces compressInFrames(const Pieces& pieces, Mapping& storage, support::ThreadPool& pool) {
  constexpr size_t kFrameBytes = size_t{4} << 20;
  // Weights have few repeats to search for, so higher levels gain next to nothing.
  constexpr int kLevel = 1;
  constexpr size_t kRoom = ZSTD_COMPRESSBOUND(kFrameBytes);
  const std::vector<Pieces> chunks = support::cutIntoChunks(pieces, kFrameBytes);
  std::vector<std::vector<std::byte>> joined(chunks.size());
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (chunks[i].size() > 1) joined[i] = support::join(chunks[i]);
  }
  storage = Mapping::anonymous(chunks.size() * kRoom);
  Pieces frames(chunks.size());
  pool.forEach(std::ssize(chunks), [&](int64_t i) {
    frames[i] = compress(joined[i].empty() ? chunks[i][0] : joined[i],
                         {storage.data() + i * kRoom, kRoom}, kLevel);
  });
  std::ranges::for_each(frames, checkCompressed);
  return frames;
}

}  // namespace

std::string serialize(const format::Metadata& metadata) {
  constexpr int kLevel = 9;
  const std::string bytes = metadata.SerializeAsString();
  std::vector<std::byte> room(ZSTD_compressBound(bytes.size()));
  const Bytes frame = compress(support::bytesOf(bytes), room, kLevel);
  checkCompressed(frame);
  return std::string(support::textOf(frame));
}

std::string write(const std::filesystem::path& path, const Contents& contents, Format format) {
  const auto pool = support::ThreadPool::shared();
  const std::string metadata = serialize(*contents.metadata);
  Container container{.parts = {{std::string(kCodePart), {contents.code}},
                                {std::string(kMetadataPart), {support::bytesOf(metadata)}},
                                {std::string(kWeightsPart), contents.weights}}};
  container.parts.insert(container.parts.end(), contents.extras.begin(), contents.extras.end());
  for (Part& part : container.parts)
    part.digest = loader::digestOf(part.pieces, *pool, contents.passing);
  std::string contentId = container.contentId();
  if (contents.compressWeights) {
    const Pieces frames =
        compressInFrames(contents.weights, container.storage.emplace_back(), *pool);
    *std::ranges::find(container.parts, kWeightsPart, &Part::name) = {
        std::string(kCompressedWeightsPart), frames, loader::digestOf(frames, *pool)};
  }
  container.hints = contents.hints;
  save(container, path, format);
  return contentId;
}

}  // namespace aotc::container
