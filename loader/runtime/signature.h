// What a model takes and gives, and the checks of a caller's tensors against it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "loader/cpu/call.h"
#include "loader/format/metadata.h"
#include "loader/include/aotc/aotc.h"

namespace aotc::loader {

/// These two throw Error for what this release does not know.
aotc_dtype dtypeOf(const schema::DType& type);
const schema::Site& siteOf(const Failure& failure, std::span<schema::Site* const> sites);
/// The site's message with the failure's numbers, and its source line.
std::string explain(const Failure& failure, const schema::Site& site);

/// Points into the metadata that it was made from. Constructors throw Error if that is malformed.
class Port : public aotc_port {
 public:
  /// `onGpu` says where the model runs. Tensors on the host will do in either case.
  explicit Port(const schema::Port& port, bool onGpu = false);
  /// `blocks` is from `chooseBlocks`.
  Port(const schema::State& state, bool onGpu, int64_t blocks);
  Port(Port&&) = default;

  std::span<const int32_t> dimensionOrder() const { return order_; }
  std::string_view expression(int dimension) const { return expressions_[dimension]; }

  /// Such as "float32[s0, 3]".
  std::string describe() const;

  /// Throws Error unless `tensor` is usable, and has this dtype and rank. `role` is what messages
  /// call the port, such as "input".
  void checkType(const aotc_tensor& tensor, std::string_view role) const;
  /// Checks the sizes too.
  void check(const aotc_tensor& tensor, std::string_view role) const;
  [[noreturn]] void reject(const aotc_tensor& tensor, std::string_view role,
                           std::string_view why = {}) const;

 private:
  void publish(const char* portName, const schema::DType& type);

  std::vector<int64_t> min_, max_, example_;
  std::vector<int32_t> order_;
  std::vector<std::string_view> expressions_;
  bool mayBeOnGpu_ = false;
};

/// For each port, the argument that the caller gave for it, or null.
using Binding = std::vector<const aotc_argument*>;

class Signature : public aotc_entry {
 public:
  explicit Signature(const schema::Entry& entry, bool onGpu = false);
  Signature(Signature&&) = default;

  const schema::Entry& description() const { return *entry_; }
  std::span<const Port> inputPorts() const { return inputs_; }
  std::span<const Port> outputPorts() const { return outputs_; }

  /// Whether each argument names an input, and has sizes that it may have.
  bool allowsSizes(std::span<const aotc_argument> given) const;

  /// Matches arguments to ports, and makes every check that does not need the model's code.
  /// Throws Error. Allocates nothing once the bindings have grown.
  void bind(std::span<const aotc_argument> givenInputs, std::span<const aotc_argument> givenOutputs,
            Binding& boundInputs, Binding& boundOutputs) const;

  /// Returns the port of an output that the code asks for. Throws Error unless such a tensor can
  /// exist, and has the shape of any memory that was given for it.
  const Port& checkOutput(int64_t index, const int64_t* shape, const Binding& boundOutputs) const;

  /// Whether the check is made before the code writes anything.
  bool isGuard(const Failure& failure) const;
  std::string explain(const Failure& failure, const Binding& boundInputs) const;

 private:
  struct Dimension {
    size_t input;
    int dimension;
  };
  struct Equality {
    Dimension first;
    Dimension second;
  };

  size_t findInput(std::string_view wanted) const;
  size_t findOutput(std::string_view wanted) const;
  void bindInputs(std::span<const aotc_argument> given, Binding& bound) const;
  void bindOutputs(std::span<const aotc_argument> given, Binding& bound) const;
  void checkWrites(const Binding& boundInputs, const Binding& boundOutputs) const;

  const schema::Entry* entry_;
  std::vector<Port> inputs_, outputs_;
  std::vector<const aotc_port*> inputPointers_, outputPointers_;
  std::vector<Equality> equalities_;
};

/// Such as "'x', 'mask'", or "none", for things that have a `name`.
template <typename Range>
std::string listNames(const Range& items) {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "'" : ", '").append(item.name) += '\'';
  return text.empty() ? "none" : text;
}

}  // namespace aotc::loader
