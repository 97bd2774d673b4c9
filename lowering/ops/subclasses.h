// Follows tensor subclasses through an imported graph, to the weights within them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

class Subclasses {
 public:
  /// Takes note of an `ir::kMakeSubclass` node, which must outlive this.
  void add(const Node& node);
  /// The tensor that an `ir::kAccessSubclass` node gives, whose operand has turned out to be
  /// `outer`. Empty if that is a subclass in its turn. Throws Unsupported.
  std::optional<Value> access(const Node& node, Value outer);
  /// Throws Unsupported for a subclass, since only Python knows what its elements are.
  void requirePlain(Value value) const;

 private:
  struct Place {
    const ir::AtenCall* maker;
    /// The start of the paths of the tensors within it.
    std::string prefix;
  };
  std::map<Value, Place> places_;
};

}  // namespace aotc::lowering
