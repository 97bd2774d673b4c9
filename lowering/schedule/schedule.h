// The second IR: steps over explicit buffers.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lowering/schedule/kernel.h"

namespace aotc::lowering {

/// Dense memory. Several tensors take turns in one where a write was done in place.
struct Buffer {
  enum class Kind : uint8_t {
    Input,
    Output,
    State,
    Weights,
    Arena,
    Dynamic,  ///< Scratch whose size depends on data.
    Foreign,  ///< What a foreign operator returns.
  };
  Kind kind = Kind::Arena;
  /// Which input, output or state tensor it is.
  int position = 0;
  Sym bytes;
  /// Into the weights or the arena.
  Sym offset;
  /// Of an output.
  Shape shape;
  /// The tensor that it holds before the first step, if any.
  Value initial;
};

/// A tensor, and the buffer that holds it.
struct Binding {
  Value tensor;
  int buffer;
};

/// Runs a kernel. Operand 0 is the buffer written.
struct Launch {
  /// Why the scheduler added it, if it is a copy that no node asks for.
  enum class CopyReason : uint8_t {
    None,
    HandOver,   ///< To where a branch or a loop keeps its values.
    KeepOld,    ///< A write could not be done in place.
    WriteBack,  ///< To an input or to state.
  };
  int kernel;
  std::vector<int> operands;
  Value result;
  std::vector<Binding> reads;
  /// Its results after the first.
  std::vector<Binding> otherResults;
  /// The value of `firstSiteSymbol`.
  int firstSite = 0;
  CopyReason copyReason = CopyReason::None;
  /// As in `Node`, but its own too.
  std::vector<ir::Origin> origins;
  /// The tensor whose shape and layout it writes. Only for a copy is that not `result`.
  Value place;
  Shape shape;
  /// Of an offer: the symbol that it sets to 1 if a library does the work, and otherwise to 0.
  std::optional<Sym> isTaken;
};

/// Calls an operator that the host supplies.
struct ForeignCall {
  /// A `prim::Foreign`.
  Node node;
  /// For each of its operands, what that is a part of.
  std::vector<Binding> operands;
  /// The new contents of its bases, which they have after it.
  std::vector<Binding> written;
  /// The tensors that it returns. The host gives their buffers their memory.
  std::vector<Binding> results;
};

/// Gives a symbol the size of a dimension of an input.
struct ReadSize {
  Sym symbol;
  int input;
  int dimension;
};

/// Gives a symbol the one element of an i64, a bool or an f64.
struct ReadScalar {
  Sym symbol;
  Binding source;
  DType dtype;
  /// The source is a Python scalar, which no device holds.
  bool onHost = false;
};

struct Define {
  Sym symbol;
  Sym value;
};

/// Fails the call at a site unless the condition holds.
struct Assert {
  Sym condition;
  int site;
  Sym first;
  Sym second;
};

// Steps that enclose others, as the markers of ir/prims.h do.

struct If {
  Sym condition;
};

struct Else {};

struct EndIf {
  /// What both branches have defined and written, and what lasts.
  std::vector<Sym> symbols;
  std::vector<int> buffers;
};

struct Loop {
  Sym iteration;
};

struct While {
  Sym condition;
};

struct EndLoop {
  /// Each buffer that the loop carries: what it holds at the start, at the end, and afterward.
  struct Carried {
    int buffer;
    Value current;
    Value next;
    Value result;
  };
  std::vector<Carried> carried;
};

struct Step {
  std::variant<Launch, ForeignCall, ReadSize, ReadScalar, Define, Assert, If, Else, EndIf, Loop,
               While, EndLoop>
      action;
  int location = -1;
};

/// A place where a call can fail.
struct Site {
  std::string message;
  int location;
  /// It depends on the sizes of the inputs alone, and comes before any write.
  bool isGuard;
};

struct Schedule {
  std::vector<Buffer> buffers;
  /// Each distinct kernel once.
  std::vector<Kernel> kernels;
  std::vector<Step> steps;
  std::vector<Site> sites;
  /// What has to be where when the last step is done.
  std::vector<Binding> results;
  Sym arenaBytes;
};

/// The first and the last step that use a buffer. Both are -1 if none does. One that is older than
/// a branch or a loop, and is used in it, lasts to its end.
struct Lifetime {
  int first = -1;
  int last = -1;
};
std::vector<Lifetime> lifetimesOf(const Schedule& schedule);

std::string print(const Schedule& schedule, const Graph& graph);

}  // namespace aotc::lowering
