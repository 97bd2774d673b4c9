// All that lowering has to know of a device. No pass asks which device it is working for.
#pragma once

#include "lowering/dataflow.h"
#include "lowering/options.h"

namespace aotc::lowering {

class Backend {
 public:
  /// For a device that runs a kernel as blocks of threads, which cannot wait for each other.
  struct Blocks {
    /// So many keep it busy.
    int64_t enough;
    /// The longest row that one block sorts quickly.
    int64_t longestSort;
  };

  struct Limits {
    /// A reduction with fewer results than this is split, into pieces of so many elements.
    int64_t enoughResults;
    int64_t reductionPiece;
    /// Whether a row that is reduced and then read again is computed just once.
    bool keepsRowsInRegisters;
    /// How many products of one input may become one.
    size_t mostSiblings;
    /// Whether a product can take any elementwise reader as its epilogue, which merging would lose.
    bool takesAnyEpilogue;
    /// How much may pass between the stages of a kernel, for each thread.
    int64_t scratchBytes;
    /// Whether its products gain from a left operand that is quantized too.
    bool multipliesBytes;
    /// Whether a library may take the Fourier transforms that are offered to it.
    bool hasFourierLibrary = false;
    /// Whether siblings may become one although their weights are codes.
    bool mergesCodes = false;
    std::optional<Blocks> blocks;
  };

  /// Whether a kernel can do a product's epilogues.
  enum class Fit : uint8_t {
    No,
    /// Not as they stand, but perhaps with further ones.
    Partly,
    Yes,
  };

  /// What in a product loads a tensor.
  enum class Reader : uint8_t { Lhs, Rhs, Epilogue };

  virtual ~Backend() = default;

  virtual Limits limits() const = 0;

  /// Gives each product a method, or turns it into plain loops, and readies attention for its
  /// kernel. Each operand that has to lie in a particular way gets a copy.
  virtual void select(Graph& graph) const = 0;

  /// Whether an unselected product gains from operands that are both i8s or both E4M3 numbers, with
  /// no zeros, and with scales that do not change along the depth.
  virtual bool multipliesScaledRows(const Dataflow& /*flow*/, const Node& /*product*/) const {
    return false;
  }

  /// The dtype that the kernel will store the result of an unselected product in.
  virtual DType storedType(const Dataflow& flow, const prim::Product& product) const = 0;

  /// Judges the last of the epilogues. Those before it have been accepted, at least partly.
  virtual Fit acceptsEpilogue(const Dataflow& flow, const prim::Product& product) const = 0;

  /// Whether a selected product can do without a copy. It loads `copy` now, and `source` is the
  /// same element, in terms of what the copy was made from.
  virtual bool acceptsOperand(const Graph& graph, const prim::Product& product, Reader reader,
                              const Expr& copy, const Expr& source) const = 0;
};

const Backend& backendFor(Device device);

}  // namespace aotc::lowering
