// Where attention's keys or values lie.
#pragma once

#include <vector>

#include "kernels/codegen/emitter.h"

namespace aotc::kernels {

/// A table of pointers, with a slot for each of some keys. It has the start of each row that an
/// operand reads, so that a page is looked up once for a key, and early enough to prefetch it.
class KeyRows {
 public:
  /// `variables` are those of the attention, and `depth` is the operand's own among them.
  KeyRows(Emitter& emitter, const Expr& operand, const Index& variables, size_t depth,
          int64_t slots);

  /// Notes the rows of the key that is bound, or those that lie `heads` heads further on.
  void locate(const Val& slot, const Val& heads) const;
  /// Gives the operand the current lanes of these rows, and prefetches the same of those `ahead`.
  void read(const Val& slot, const std::optional<Val>& ahead) const;
  void prefetch(const Val& slot) const;

 private:
  struct Row {
    /// A load, perhaps at a position that is looked up. It lies along the depth, or is one number.
    Expr element;
    Val pointers;
  };

  void findRows(const Expr& x, int64_t slots);
  Val pointerAt(const Row& row, const Val& slot) const;

  Emitter& emitter_;
  Code& code_;
  Sym head_;
  Sym key_;
  Sym depth_;
  std::vector<Row> rows_;
};

}  // namespace aotc::kernels
