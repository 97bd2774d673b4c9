// What a back end has to generate code for.
//
// A kernel's operands are flat arrays, numbered from 0: its expressions load `Value{n}` at one
// index, an offset in elements. Its variables i0, i1, ... range over `extents`.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// Stores `value` where `target` loads. The variables are in loop order, outermost first, and none
/// has extent 1. The accumulator is the element being replaced.
struct LoopKernel {
  /// A further result. Its accumulator is the loop's value.
  struct Store {
    Expr target;
    Expr value;

    static void fields(auto& self, const auto& f) {
      f("target", self.target);
      f("value", self.value);
    }
  };

  Expr target;
  Expr value;
  /// No two iterations have the same target, so they may run in any order.
  bool distinct = false;
  std::vector<Store> others;

  static void fields(auto& self, const auto& f) {
    f("target", self.target);
    f("value", self.value);
    f("distinct", self.distinct);
    f("others", self.others);
  }
};

/// A primitive whose loads are flat, and the element of its result.
template <typename Primitive>
struct Flat : Primitive {
  Expr target;

  static void fields(auto& self, const auto& f) {
    f("target", self.target);
    Primitive::fields(self, f);
  }
};

/// Its axis is the last.
using ScanKernel = Flat<prim::Scan>;
using ArgsortKernel = Flat<prim::Argsort>;
/// Its row is a part of its target.
using AttentionKernel = Flat<prim::Attention>;
/// A packed one has the axes below, and one epilogue. A library's target is its first element.
using ProductKernel = Flat<prim::Product>;

namespace packed {
inline constexpr int kBatch = 0;
inline constexpr int kRow = 1;
inline constexpr int kColumn = 2;
inline constexpr int kFirstDepth = 3;
}  // namespace packed

/// A `FourierOffer`, which has no code of its own. Its extents are the batch and the lengths.
struct FourierKernel {
  /// The first element of each.
  Expr target;
  Expr input;
  bool isReal = false;
  bool isInverse = false;

  static void fields(auto& self, const auto& f) {
    f("target", self.target);
    f("input", self.input);
    f("real", self.isReal);
    f("inverse", self.isInverse);
  }
};

struct Kernel;

/// Its extents are its tiles. The stages have its operands, and then one for each local tensor.
struct StagedKernel {
  std::vector<Sym> position;
  std::vector<Kernel> stages;
  /// Where each local tensor starts in the thread's scratch memory.
  std::vector<int64_t> locals;
  int64_t scratchBytes = 0;
};

/// Loops that need nothing from each other, and share one launch. They have its operands.
struct JoinedKernel {
  std::vector<Kernel> parts;
};

struct Kernel {
  Shape extents;
  std::variant<LoopKernel, ScanKernel, ArgsortKernel, ProductKernel, AttentionKernel, FourierKernel,
               StagedKernel, JoinedKernel>
      body;
  /// Such as "gemm_3".
  std::string name;
  int operandCount = 0;
  /// The symbols that it needs, in the order in which they are passed.
  std::vector<Sym> symbols;
};

/// In a kernel, a check has no message, and its location counts from this symbol: the first of its
/// launch's sites. So layers that differ only in whom they blame share a kernel.
Sym firstSiteSymbol();

/// Whether it makes checks.
bool canFail(const Kernel& kernel);
/// Whether it asks the host for memory for each thread, and so can fail for want of that.
bool needsScratch(const Kernel& kernel);
/// Whether, on a CPU, it chooses a microkernel by the processor's features.
bool needsCpuFeatures(const Kernel& kernel);

/// Such as "gemm" or "reduce".
std::string_view kindOf(const Kernel& kernel);
/// Its extents and its body, to search and print.
Arg::Record fieldsOf(const Kernel& kernel);
/// Equal for kernels of one schedule that can share their code.
ir::Hash hashOf(const Kernel& kernel);
/// What belongs in its `symbols`.
std::vector<Sym> findSymbols(const Kernel& kernel);

}  // namespace aotc::lowering
