#include "loader/format/digest.h"

#include <bit>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace aotc::loader {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;

Digest canonical(XXH128_hash_t hash) {
  XXH128_canonical_t bytes;
  XXH128_canonicalFromHash(&bytes, hash);
  return std::bit_cast<Digest>(bytes);
}

Digest hashChunk(const Pieces& chunk) {
  if (chunk.size() == 1) return canonical(XXH3_128bits(chunk[0].data(), chunk[0].size()));
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (const Bytes piece : chunk) XXH3_128bits_update(&state, piece.data(), piece.size());
  return canonical(XXH3_128bits_digest(&state));
}

}  // namespace

Digest digestOf(const Pieces& pieces, ThreadPool& pool, const Pieces& passing) {
  const std::vector<Pieces> chunks = cutIntoChunks(pieces, kChunkBytes);
  std::vector<Digest> hashes(chunks.size());
  pool.forEach(std::ssize(chunks), [&](int64_t i) {
    const auto forEachPassing = [&](void (*act)(Bytes)) {
      for (const Bytes piece : chunks[i]) {
        for (const Bytes range : passing) act(overlapOf(piece, range));
      }
    };
    forEachPassing(requestPages);
    hashes[i] = hashChunk(chunks[i]);
    forEachPassing(discardPages);
  });
  return canonical(XXH3_128bits(hashes.data(), hashes.size() * sizeof(Digest)));
}

std::string toHex(const Digest& digest) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : digest) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return text;
}

}  // namespace aotc::loader
