// Attention's walk over one head's keys and values.
#pragma once

#include "kernels/cpu/key_rows.h"

namespace aotc::kernels {

/// Goes through them a block at a time, and knows the next block's rows while it is in one. Blocks
/// start at multiples of their length, wherever the first key is.
class KeyBlocks {
 public:
  /// The keys [first, first + count), whose rows are noted from `slot` on.
  struct Keys {
    Val first;
    Val count;
    Val slot;

    /// The last key is repeated to fill a cache line of scores.
    Val padded() const;
  };

  struct Block : Keys {
    /// No query sees a key before this one, which is read in their place.
    Val oldest;
    /// Whether another block came before.
    Val continues;
    /// Those that are likely to come next.
    Keys next;
  };

  KeyBlocks(Emitter& emitter, const lowering::AttentionKernel& attention, const Index& variables,
            int64_t length);

  /// For the keys [oldest, end). After them, they are likely to be wanted `heads` heads further on.
  void forEach(const Val& oldest, const Val& end, const Val& heads,
               const std::function<void(const Block&)>& body) const;
  /// Calls `body` with the block's key `which` bound, and with the current lanes of its rows
  /// loaded. It prefetches the same lanes of the slot `ahead`.
  void withKey(const Block& block, const Val& which, const std::optional<Val>& ahead,
               const Emitter::Body& body) const;
  /// Likewise, with the rows of that key's value.
  void withValue(const Block& block, const Val& which, const std::optional<Val>& ahead,
                 const Emitter::Body& body) const;
  /// The slot of the key that comes far enough after `which` to be prefetched in time.
  Val slotAhead(const Block& block, const Val& which) const;
  /// Asks for the keys [begin, end) of the next block, and their values.
  void prefetch(const Block& block, const Val& begin, const Val& end) const;

 private:
  void bindKey(const Keys& keys, const Val& which, const Val& oldest) const;
  void withRows(const KeyRows& rows, const Block& block, const Val& which,
                const std::optional<Val>& ahead, const Emitter::Body& body) const;
  void locate(const Keys& keys, const Val& oldest, const Val& heads) const;

  Emitter& emitter_;
  Code& code_;
  Sym key_;
  int64_t length_;
  KeyRows keys_;
  KeyRows values_;
};

}  // namespace aotc::kernels
