#include "ir/hash.h"

#include <array>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace aotc::ir {

Hash& Hash::add(const Hash& other) {
  const std::array<uint64_t, 4> words = {low, high, other.low, other.high};
  const XXH128_hash_t mixed = XXH3_128bits(words.data(), sizeof words);
  return *this = {mixed.low64, mixed.high64};
}

Hash& Hash::add(int64_t number) { return add(Hash{static_cast<uint64_t>(number), 0}); }

Hash& Hash::add(std::string_view text) {
  const XXH128_hash_t digest = XXH3_128bits(text.data(), text.size());
  return add(Hash{digest.low64, digest.high64});
}

}  // namespace aotc::ir
