// A small typed builder of LLVM IR, so that a kernel's generator reads like the loop that it makes.
// It is also the wall that keeps LLVM's headers out of those generators.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/names.h"
#include "kernels/target.h"

namespace llvm {
class Function;
class Value;
}  // namespace llvm

namespace aotc::kernels {

class Code;

/// A number, a vector of numbers, or a pointer to numbers, in the function being built. A
/// half-precision number is held as its bits. Where a number meets a vector it fills every lane.
struct Val {
  Code* code = nullptr;
  llvm::Value* raw = nullptr;
  DType dtype = DType::I64;
  int lanes = 1;
  bool isPointer = false;
  /// Of a pointer, in bytes, if it is known to be other than its elements'.
  int alignment = 0;

  Val alignedTo(int bytes) const { return {code, raw, dtype, 1, true, bytes}; }
  /// The same pointer, to elements of another dtype.
  Val as(DType element) const { return {code, raw, element, 1, true}; }
  /// Its value, if it is one integer that is already known.
  std::optional<int64_t> known() const;
};

/// Which lanes take part. Empty if all do.
using Mask = std::optional<Val>;

/// A `Val`, or a plain number that takes the dtype of the `Val` beside it.
class Number {
 public:
  Number(const Val& value) : value_(value) {}        // NOLINT(google-explicit-constructor)
  Number(int64_t constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  Val like(const Number& other) const;
  /// Itself, or else an i64.
  Val in(Code& code) const;

 private:
  std::optional<Val> value_;
  int64_t constant_ = 0;
};

/// Adding to a pointer counts in elements.
Val operator+(const Number& a, const Number& b);
Val operator-(const Number& a, const Number& b);
Val operator*(const Number& a, const Number& b);
/// For integers, `a` must not be negative and `b` must be positive.
Val operator/(const Number& a, const Number& b);
Val operator%(const Number& a, const Number& b);
Val operator&(const Val& a, const Val& b);
Val operator|(const Val& a, const Val& b);
Val operator~(const Val& a);
Val operator<(const Number& a, const Number& b);
Val operator<=(const Number& a, const Number& b);
Val eq(const Number& a, const Number& b);
Val minimum(const Number& a, const Number& b);
Val maximum(const Number& a, const Number& b);
Val select(const Val& holds, const Number& ifTrue, const Number& ifFalse);
inline Val divideUp(const Number& a, const Number& b) { return (a + b - 1) / b; }

/// A variable, which ends up in a register.
class Var {
 public:
  explicit Var(const Val& initial);
  Val get() const;
  void set(const Val& value);

 private:
  Val initial_;
  llvm::Value* slot_;
};

/// Appends to one function.
class Code {
 public:
  using Body = std::function<void()>;

  Code(llvm::Function& function, const Target& target);
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  ~Code();

  const Target& target() const { return target_; }

  // Values.

  Val integer(int64_t value, DType dtype = DType::I64);
  Val real(double value, DType dtype = DType::F32);
  /// 0, 1, 2, ...
  Val iota(int lanes, DType dtype);
  Val splat(const Val& x, int lanes);
  /// Any operator from Neg to Select but the transcendental ones, as `Op` defines it.
  Val apply(Op op, std::vector<Val> operands);
  Val divideUnsigned(const Val& a, const Val& b);
  /// Converts half precision only as the target can: between f16 and f32, and from f32 to bf16.
  Val cast(const Val& x, DType dtype);
  /// To a dtype of another size, the number of lanes changes.
  Val bitcast(const Val& x, DType dtype);
  /// One of LLVM's, such as "llvm.x86.avx2.pmadd.wd", whose result is a vector as long in bytes as
  /// its first operand.
  Val intrinsic(const std::string& name, DType result, const std::vector<Val>& operands);
  /// The lanes of `a` and then `b` at these positions.
  Val shuffle(const Val& a, const Val& b, const std::vector<int>& positions);
  Val lane(const Val& vector, const Val& position);
  /// Combines the lanes, whose number is a power of two, as a balanced tree.
  Val fold(const std::function<Val(const Val&, const Val&)>& combine, Val vector);
  Val fold(Op combine, const Val& vector);
  Val any(const Val& mask);
  /// The position of the first true lane.
  Val firstOf(const Val& mask);
  /// An i64 with a bit for each lane, the first lowest.
  Val bitsOf(const Val& mask);
  /// How many lanes are true, as an i64.
  Val countOf(const Val& mask);
  /// How many bits an integer has, up to its highest one.
  Val bitWidth(const Val& x);

  // Memory. A lane that is masked off is not touched, and loads as zero.

  /// Stack memory, aligned to a cache line, for as long as the function runs.
  Val array(DType dtype, int64_t count);
  Val load(const Val& pointer, int lanes = 1, const Mask& mask = {});
  void store(const Val& pointer, const Val& value, const Mask& mask = {});
  Val gather(const Val& pointer, const Val& offsets, const Mask& mask);
  void scatter(const Val& pointer, const Val& offsets, const Val& value, const Mask& mask);
  /// Reads the pointer, or the i64, at an offset in bytes.
  Val pointerAt(const Val& record, size_t offset);
  Val integerAt(const Val& record, size_t offset);
  /// Asks for a cache line to be brought into that level. Any address will do.
  void prefetch(const Val& pointer, int level = 2);
  /// Costs no instruction, and keeps LLVM from moving loads and stores across it.
  void fence();
  /// The same vector, of one register. Costs no instruction, and makes LLVM compute it just here.
  Val pinned(const Val& vector);
  Val isNull(const Val& pointer);
  Val null();
  /// A read-only record of constants and addresses, laid out as C would.
  Val constantRecord(const std::vector<Val>& fields);
  /// Read-only bytes, with a NUL after them.
  Val constantBytes(std::string_view bytes);
  /// The address of a function of this library.
  Val function(const std::string& name);

  // Only on a GPU.

  /// Memory that the threads of a block share, aligned to 16 bytes.
  Val sharedArray(DType dtype, int64_t count);
  /// A pointer as an instruction takes it: a u32 for shared memory, or an i64 for global.
  Val sharedAddress(const Val& pointer);
  Val globalAddress(const Val& pointer);
  /// A PTX instruction. `$0`, `$1` and so on are its results and then its operands, which are
  /// scalars of 16 bits or more. Only a pure one may be moved or dropped.
  std::vector<Val> instruction(const std::string& text, const std::vector<DType>& results,
                               const std::vector<Val>& operands, bool isPure = false);

  // Control.

  void when(const Val& holds, const Body& then, const Body& otherwise = {});
  /// As `when`, for a branch that is hardly ever taken.
  void rarely(const Val& holds, const Body& then);
  void loop(const Number& begin, const Number& end, const Number& step,
            const std::function<void(const Val&)>& body);
  void loopWhile(const std::function<Val()>& holds, const Body& body);
  /// Starts a new basic block, since allocating registers takes time quadratic in a block's length.
  void endBlock();
  /// Calls `body(i)` in the code for each `i` in [first, last] that `chosen` may be.
  void choose(const Val& chosen, int first, int last, const std::function<void(int)>& body);
  /// The result is a pointer to bytes if `returnsPointer`, and is otherwise meaningless.
  Val call(const Val& callee, const std::vector<Val>& arguments, bool returnsPointer = false);
  void call(const std::string& name, const std::vector<Val>& arguments);
  /// Returns from the function. What follows in the same branch never runs.
  void leave(const std::optional<Val>& result = {});

 private:
  friend class Var;
  struct State;
  std::unique_ptr<State> state_;
  const Target& target_;
};

}  // namespace aotc::kernels
