// How a device's threads run, as far as the code for one element depends on it.
#pragma once

namespace aotc::kernels {

class Code;
struct Val;

struct ThreadModel {
  /// Whether a vector is a register, and a reduction gains by using its lanes. Otherwise it is the
  /// few elements that one thread takes at a time.
  bool hasVectorUnit;
  /// Whether an index that fits an i32 is cheaper as one even outside a vector.
  bool narrowsIndices;
  /// Whether operands are aligned to a whole vector, and the first of any lanes is a multiple of
  /// their number.
  bool alignsLanes;
  /// Whether a thread stops at a check that fails. One that others may wait for cannot: it goes on,
  /// and every position that it looks up is kept in range.
  bool stopsAtFailure;

  // `call` is a kernel's first parameter.

  void (*reportFailure)(const Val& call, const Val& site, const Val& first, const Val& second);
  /// Whether any check of the call has failed so far. Null if threads stop.
  Val (*hasFailed)(const Val& call);
};

/// Of code on the host, whose `call` points to the `aotc_abi_call`.
extern const ThreadModel kHostThreads;

}  // namespace aotc::kernels
