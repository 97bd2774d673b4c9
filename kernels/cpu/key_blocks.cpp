#include "kernels/cpu/key_blocks.h"

#include <algorithm>

#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {
namespace {

using Axes = lowering::AttentionKernel;

constexpr int64_t kKeysAhead = 64;

}  // namespace

Val KeyBlocks::Keys::padded() const { return divideUp(count, kLineFloats) * kLineFloats; }

KeyBlocks::KeyBlocks(Emitter& emitter, const lowering::AttentionKernel& attention,
                     const Index& variables, int64_t length)
    : emitter_(emitter),
      code_(emitter.code()),
      key_(variables[Axes::kKey]),
      length_(length),
      keys_(emitter, attention.key, variables, Axes::kDepth, 2 * length),
      values_(emitter, attention.value, variables, Axes::kValueDepth, 2 * length) {}

void KeyBlocks::forEach(const Val& oldest, const Val& end, const Val& heads,
                        const std::function<void(const Block&)>& body) const {
  const Val start = oldest / length_ * length_;
  code_.loop(start, end, length_, [&](const Val& first) {
    const Val isLast = end <= first + length_;
    const Val slot = first % (2 * length_);
    const Val after = select(isLast, start, first + length_);
    const Block block{{first, minimum(end - first, length_), slot},
                      oldest,
                      start < first,
                      {after, minimum(end - after, length_), length_ - slot}};
    code_.when(~block.continues, [&] { locate(block, oldest, code_.integer(0)); });
    locate(block.next, oldest, select(isLast, heads, 0));
    body(block);
  });
}

void KeyBlocks::bindKey(const Keys& keys, const Val& which, const Val& oldest) const {
  emitter_.bind(key_, maximum(keys.first + minimum(which, keys.count - 1), oldest));
}

void KeyBlocks::locate(const Keys& keys, const Val& oldest, const Val& heads) const {
  code_.loop(0, keys.padded(), 1, [&](const Val& which) {
    emitter_.scoped([&] {
      bindKey(keys, which, oldest);
      for (const KeyRows* rows : {&keys_, &values_}) rows->locate(keys.slot + which, heads);
    });
  });
}

void KeyBlocks::withRows(const KeyRows& rows, const Block& block, const Val& which,
                         const std::optional<Val>& ahead, const Emitter::Body& body) const {
  emitter_.scoped([&] {
    bindKey(block, which, block.oldest);
    rows.read(block.slot + which, ahead);
    body();
  });
}

void KeyBlocks::withKey(const Block& block, const Val& which, const std::optional<Val>& ahead,
                        const Emitter::Body& body) const {
  withRows(keys_, block, which, ahead, body);
}

void KeyBlocks::withValue(const Block& block, const Val& which, const std::optional<Val>& ahead,
                          const Emitter::Body& body) const {
  withRows(values_, block, which, ahead, body);
}

Val KeyBlocks::slotAhead(const Block& block, const Val& which) const {
  const Val later = which + std::min(kKeysAhead, length_);
  return select(later < block.padded(), block.slot, block.next.slot - block.padded()) + later;
}

void KeyBlocks::prefetch(const Block& block, const Val& begin, const Val& end) const {
  code_.loop(begin, minimum(end, block.next.count), 1, [&](const Val& which) {
    for (const KeyRows* rows : {&keys_, &values_}) rows->prefetch(block.next.slot + which);
  });
}

}  // namespace aotc::kernels
