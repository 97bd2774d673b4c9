// Turns the loop IR into code, one element or one vector of elements at a time.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "kernels/codegen/code.h"

namespace aotc::kernels {

/// The iterations of a loop that the code at hand does at once. At least one of them is active.
struct Lanes {
  Sym variable;
  Val first;
  int count = 1;
  Mask mask;
};

/// An expression is computed once, and is reused for as long as its scope lasts. One that depends
/// on no vector stays a scalar.
class Emitter {
 public:
  using Body = std::function<void()>;

  /// A failed check reports to `call`, as the target's `ThreadModel` says.
  Emitter(Code& code, const Val& call, std::vector<Val> operands);

  Code& code() const { return code_; }
  Val operand(ir::Value slot, DType dtype) const { return operands_.at(slot.id).as(dtype); }
  /// Gives the next number to another array.
  void addOperand(const Val& pointer) { operands_.push_back(pointer); }
  const Val& call() const { return call_; }
  const Lanes& lanes() const { return lanes_; }

  /// What is bound or computed in `body` is forgotten after it. Any branch or loop of the code that
  /// uses the emitter needs one.
  void scoped(const Body& body);
  /// Gives a value to a symbol or a variable that has none. Does nothing for a constant, which is
  /// what a variable of extent 1 is.
  void bind(const Sym& name, const Val& value);
  /// Gives a value to a leaf: the accumulator, or a load that stands for something else.
  void bind(const Expr& leaf, const Val& value);

  /// As an i64.
  Val index(const Sym& x);
  Val value(const Expr& x);
  /// As `value`, with a variable that has no value given one meanwhile.
  Val valueAt(const Expr& x, const Sym& variable, const Val& position);
  /// Computes now those parts of `x` that can be, so that the loops that follow need not.
  void hoist(const Expr& x);
  /// Computes reductions over the same variables in one loop, so that they can share their loads.
  void reduceTogether(const std::vector<Expr>& reductions);
  /// Stores to the element that `target` loads. `element` is given a way to load what was there.
  void update(const Expr& target,
              const std::function<Val(const std::function<Val()>& old)>& element);
  void store(const Expr& target, const Val& element);
  /// Calls `body` with a pointer to that element, or to the first of several side by side.
  void withAddress(const Expr& target, const std::function<void(const Val&)>& body);

  /// Loops, each iteration in a scope of its own.
  void forEach(const Sym& variable, const Number& begin, const Number& end, const Body& body);
  /// A loop that does `count` iterations at a time, and any that are left under a mask. `count` is
  /// a power of two that divides `begin`. `left` is how many are left when any are, if that is
  /// known.
  void forLanes(const Sym& variable, const Number& begin, const Number& end, int count,
                std::optional<int64_t> left, const Body& body);
  /// As `forLanes`, over the variable's whole range.
  void forLanes(const Sym& variable, int count, const Body& body);
  /// One step of such a loop.
  void withLanes(const Lanes& lanes, const Body& body);

  /// For threads that do not stop: makes every store wait on no check having failed, in this kernel
  /// or before it.
  void guardStores() { guardsStores_ = true; }
  /// Does `store`, subject to that. The values to store must have been computed.
  void commit(const Body& store);

  /// Tells the host that a check has failed.
  void fail(const Val& site, const Val& first, const Val& second);

 private:
  /// Where the lanes of a load or a store lie: side by side from `pointer`, or at `offsets` from
  /// it.
  struct Address {
    Val pointer;
    int lanes = 1;
    std::optional<Val> offsets;
    /// The distance from each of those to the next, if that is a constant.
    std::optional<int64_t> stride;
    /// Whether the positions that it looks up were in range. Nothing is stored unless they were.
    std::optional<Val> isValid;
  };

  const ThreadModel& threads() const { return *code_.target().threads; }
  const Val* find(const ir::Hash& key) const;
  Val remember(const ir::Hash& key, const Val& value);
  bool isVector(const ir::Hash& key) const;
  bool varies(const Sym& x) const;
  bool varies(const Expr& x);
  bool usesAccumulator(const Expr& x);
  Val active(const Val& holds) const { return lanes_.mask ? holds & *lanes_.mask : holds; }

  // In emitter_index.cpp. Vectors of indices are i32 where they fit.
  Val narrowIndex(const Sym& x);
  Val atom(const ir::Atom& atom);
  Val floorDivide(const ir::Atom& atom);
  Val floatAtom(const ir::Atom& atom);
  Val isNonNegative(const Sym& x);
  Address addressOf(const Expr& load);

  Address locate(const Expr& x);
  void whenValid(const Address& address, const Body& body);
  Val compute(const Expr& x);
  Val load(const Address& address);
  Val convert(const Expr& x);
  Val branch(const Expr& x);
  Val check(const Expr& x);
  Val let(const Expr& x);
  Val zero(DType dtype, int lanes);

  // In emitter_reduce.cpp.
  class Reduction;

  Code& code_;
  Val call_;
  std::vector<Val> operands_;
  bool guardsStores_ = false;
  Lanes lanes_;
  std::unordered_map<ir::Hash, Val, ir::ByHash> known_;
  /// The keys of `known_`, oldest first.
  std::vector<ir::Hash> learned_;
  std::optional<int> accumulatorLanes_;
  std::unordered_map<ir::Hash, bool, ir::ByHash> usesAccumulator_;
};

/// A cast between any dtypes, on any target.
Val converted(const Val& x, DType dtype);
/// Whether `x` is a reduction out of which hoisting could make a check that it would not have made.
bool checksInLoopThatMayBeEmpty(const Expr& x);
/// `count`, or the least power of two that covers a shorter fixed extent.
int lanesFor(const Sym& extent, int count);

}  // namespace aotc::kernels
