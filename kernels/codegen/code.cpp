#include "kernels/codegen/code.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <numeric>

namespace aotc::kernels {

namespace intrinsic = llvm::Intrinsic;

struct Code::State {
  explicit State(llvm::Function& function)
      : function(function), context(function.getContext()), builder(context) {}

  llvm::Type* typeOf(DType dtype, int lanes = 1) {
    llvm::Type* element = builder.getIntNTy(dtype == DType::Bool ? 1 : 8 * byteSize(dtype));
    if (dtype == DType::F32) element = builder.getFloatTy();
    if (dtype == DType::F64) element = builder.getDoubleTy();
    return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
  }

  llvm::BasicBlock* newBlock() { return llvm::BasicBlock::Create(context, "", &function); }

  llvm::AllocaInst* allocate(llvm::Type* type) {
    llvm::BasicBlock& entry = function.getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  void branch(const Val& holds, const Body& then, const Body& otherwise, llvm::MDNode* weights) {
    llvm::BasicBlock* taken = newBlock();
    llvm::BasicBlock* other = newBlock();
    llvm::BasicBlock* after = otherwise ? newBlock() : other;
    builder.CreateCondBr(holds.raw, taken, other, weights);
    fill(taken, then, after);
    if (otherwise) fill(other, otherwise, after);
    builder.SetInsertPoint(after);
  }

  void fill(llvm::BasicBlock* block, const Body& body, llvm::BasicBlock* next) {
    builder.SetInsertPoint(block);
    body();
    builder.CreateBr(next);
  }

  llvm::Value* addressIn(unsigned space, const Val& pointer, DType dtype) {
    return builder.CreatePtrToInt(builder.CreateAddrSpaceCast(pointer.raw, builder.getPtrTy(space)),
                                  typeOf(dtype));
  }

  llvm::Value* unary(Op op, llvm::Value* x, DType dtype);
  llvm::Value* onFloats(Op op, llvm::Value* a, llvm::Value* b);
  llvm::Value* onIntegers(Op op, llvm::Value* a, llvm::Value* b, bool isSigned);

  llvm::Function& function;
  llvm::LLVMContext& context;
  llvm::IRBuilder<> builder;
};

namespace {

// NVPTX's address spaces.
constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

/// As NVPTX's constraints name it.
std::string registerClassOf(DType dtype) {
  if (byteSize(dtype) == 2) return "h";
  if (isFloat(dtype)) return dtype == DType::F32 ? "f" : "d";
  return byteSize(dtype) == 4 ? "r" : "l";
}

/// A bool takes a byte in memory.
DType inMemory(DType dtype) { return dtype == DType::Bool ? DType::U8 : dtype; }
llvm::Align alignmentOf(const Val& pointer) {
  return llvm::Align(pointer.alignment != 0 ? pointer.alignment : byteSize(pointer.dtype));
}
llvm::Value* rawOf(const Mask& mask) { return mask ? mask->raw : nullptr; }

Val binary(Op op, const Number& a, const Number& b) {
  const Val left = a.like(b);
  return left.code->apply(op, {left, b.like(a)});
}

}  // namespace

std::optional<int64_t> Val::known() const {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(raw);
  if (constant == nullptr) return std::nullopt;
  return isSigned(dtype) ? constant->getSExtValue()
                         : static_cast<int64_t>(constant->getZExtValue());
}

Val Number::like(const Number& other) const {
  if (value_) return *value_;
  const Val& model = other.value_.value();
  if (model.isPointer) return model.code->integer(constant_);
  return isFloat(model.dtype) ? model.code->real(static_cast<double>(constant_), model.dtype)
                              : model.code->integer(constant_, model.dtype);
}

Val Number::in(Code& code) const { return value_ ? *value_ : code.integer(constant_); }

Val operator+(const Number& a, const Number& b) { return binary(Op::Add, a, b); }
Val operator-(const Number& a, const Number& b) { return binary(Op::Sub, a, b); }
Val operator*(const Number& a, const Number& b) { return binary(Op::Mul, a, b); }
Val operator%(const Number& a, const Number& b) { return a - a / b * b; }
Val operator&(const Val& a, const Val& b) { return binary(Op::And, a, b); }
Val operator|(const Val& a, const Val& b) { return binary(Op::Or, a, b); }
Val operator~(const Val& a) { return a.code->apply(Op::Not, {a}); }
Val operator<(const Number& a, const Number& b) { return binary(Op::Less, a, b); }
Val operator<=(const Number& a, const Number& b) { return binary(Op::LessEqual, a, b); }
Val eq(const Number& a, const Number& b) { return binary(Op::Equal, a, b); }
Val minimum(const Number& a, const Number& b) { return binary(Op::Min, a, b); }
Val maximum(const Number& a, const Number& b) { return binary(Op::Max, a, b); }

Val operator/(const Number& a, const Number& b) {
  const Val left = a.like(b);
  return isFloat(left.dtype) ? binary(Op::Div, a, b) : left.code->divideUnsigned(left, b.like(a));
}

Val select(const Val& holds, const Number& ifTrue, const Number& ifFalse) {
  return holds.code->apply(Op::Select, {holds, ifTrue.like(ifFalse), ifFalse.like(ifTrue)});
}

Var::Var(const Val& initial)
    : initial_(initial), slot_(initial.code->state_->allocate(initial.raw->getType())) {
  set(initial);
}

Val Var::get() const {
  Val value = initial_;
  value.raw = initial_.code->state_->builder.CreateLoad(initial_.raw->getType(), slot_);
  return value;
}

void Var::set(const Val& value) {
  Code& code = *initial_.code;
  code.state_->builder.CreateStore(code.splat(value, initial_.lanes).raw, slot_);
}

Code::Code(llvm::Function& function, const Target& target)
    : state_(std::make_unique<State>(function)), target_(target) {
  state_->builder.SetInsertPoint(state_->newBlock());
  llvm::FastMathFlags flags;
  flags.setAllowContract(target.fusesMultiplyAdd);
  state_->builder.setFastMathFlags(flags);
}

Code::~Code() {
  if (state_->function.getReturnType()->isVoidTy()) {
    state_->builder.CreateRetVoid();
  } else {
    state_->builder.CreateUnreachable();
  }
}

Val Code::integer(int64_t value, DType dtype) {
  return {this, llvm::ConstantInt::get(state_->typeOf(dtype), value, isSigned(dtype)), dtype};
}

Val Code::real(double value, DType dtype) {
  if (isHalf(dtype)) throw InternalError("there are no constants of half precision");
  return {this, llvm::ConstantFP::get(state_->typeOf(dtype), value), dtype};
}

Val Code::iota(int lanes, DType dtype) {
  if (lanes == 1) return integer(0, dtype);
  return {this, state_->builder.CreateStepVector(state_->typeOf(dtype, lanes)), dtype, lanes};
}

Val Code::splat(const Val& x, int lanes) {
  if (x.lanes == lanes) return x;
  if (x.lanes != 1) throw InternalError("{} lanes meet {}", x.lanes, lanes);
  return {this, state_->builder.CreateVectorSplat(lanes, x.raw), x.dtype, lanes};
}

llvm::Value* Code::State::unary(Op op, llvm::Value* x, DType dtype) {
  switch (op) {
    case Op::Neg: return isFloat(dtype) ? builder.CreateFNeg(x) : builder.CreateNeg(x);
    case Op::Not: return builder.CreateNot(x);
    case Op::Abs:
      if (isFloat(dtype)) return builder.CreateUnaryIntrinsic(intrinsic::fabs, x);
      if (!isSigned(dtype)) return x;
      return builder.CreateBinaryIntrinsic(intrinsic::abs, x, builder.getFalse());
    case Op::Sqrt: return builder.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case Op::Floor: return builder.CreateUnaryIntrinsic(intrinsic::floor, x);
    case Op::Ceil: return builder.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case Op::Trunc: return builder.CreateUnaryIntrinsic(intrinsic::trunc, x);
    case Op::Round: return builder.CreateUnaryIntrinsic(intrinsic::roundeven, x);
    default: throw InternalError("{} is not an instruction", name(op));
  }
}

llvm::Value* Code::State::onFloats(Op op, llvm::Value* a, llvm::Value* b) {
  switch (op) {
    case Op::Add: return builder.CreateFAdd(a, b);
    case Op::Sub: return builder.CreateFSub(a, b);
    case Op::Mul: return builder.CreateFMul(a, b);
    case Op::Div: return builder.CreateFDiv(a, b);
    case Op::Less: return builder.CreateFCmpOLT(a, b);
    case Op::LessEqual: return builder.CreateFCmpOLE(a, b);
    case Op::Equal: return builder.CreateFCmpOEQ(a, b);
    case Op::Min:
    case Op::Max: {
      // The first choice is one instruction, and keeps a NaN in `a`. The second folds away when `b`
      // is a constant.
      if (llvm::isa<llvm::Constant>(a)) std::swap(a, b);
      llvm::Value* beats =
          op == Op::Min ? builder.CreateFCmpOLT(b, a) : builder.CreateFCmpOGT(b, a);
      return builder.CreateSelect(builder.CreateFCmpUNO(b, b), b,
                                  builder.CreateSelect(beats, b, a));
    }
    default: throw InternalError("{} does not take floats", name(op));
  }
}

llvm::Value* Code::State::onIntegers(Op op, llvm::Value* a, llvm::Value* b, bool isSigned) {
  const auto number = [&](int64_t n) { return llvm::ConstantInt::get(a->getType(), n, true); };
  const auto count = [&] { return builder.CreateAnd(b, a->getType()->getScalarSizeInBits() - 1); };
  const auto less = [&] {
    return isSigned ? builder.CreateICmpSLT(a, b) : builder.CreateICmpULT(a, b);
  };
  switch (op) {
    // Indices are full of these, which every pass would otherwise see until one removed them.
    case Op::Add: return a == number(0) ? b : b == number(0) ? a : builder.CreateAdd(a, b);
    case Op::Sub: return b == number(0) ? a : builder.CreateSub(a, b);
    case Op::Mul: return a == number(1) ? b : b == number(1) ? a : builder.CreateMul(a, b);
    case Op::And: return builder.CreateAnd(a, b);
    case Op::Or: return builder.CreateOr(a, b);
    case Op::Xor: return builder.CreateXor(a, b);
    case Op::Shl: return builder.CreateShl(a, count());
    case Op::Shr: return isSigned ? builder.CreateAShr(a, count()) : builder.CreateLShr(a, count());
    case Op::Less: return less();
    case Op::LessEqual: return isSigned ? builder.CreateICmpSLE(a, b) : builder.CreateICmpULE(a, b);
    case Op::Equal: return builder.CreateICmpEQ(a, b);
    case Op::Min: return builder.CreateSelect(less(), a, b);
    case Op::Max: return builder.CreateSelect(less(), b, a);
    case Op::Div: {
      // The instruction traps on a divisor of 0, and on the least integer over -1. Multiplying by
      // either gives the result that we want.
      llvm::Value* traps = builder.CreateICmpEQ(b, number(0));
      if (isSigned) traps = builder.CreateOr(traps, builder.CreateICmpEQ(b, number(-1)));
      llvm::Value* safe = builder.CreateSelect(traps, number(1), b);
      llvm::Value* quotient = isSigned ? builder.CreateSDiv(a, safe) : builder.CreateUDiv(a, safe);
      return builder.CreateSelect(traps, builder.CreateMul(a, b), quotient);
    }
    default: throw InternalError("{} does not take integers", name(op));
  }
}

Val Code::apply(Op op, std::vector<Val> operands) {
  llvm::IRBuilder<>& builder = state_->builder;
  if (Val pointer = operands[0]; pointer.isPointer) {
    if (op != Op::Add) throw InternalError("{} does not take a pointer", name(op));
    llvm::Type* element = state_->typeOf(inMemory(pointer.dtype));
    pointer.raw = builder.CreateGEP(element, pointer.raw, operands.at(1).raw);
    return pointer.alignedTo(0);
  }
  const int lanes = std::ranges::max(operands, {}, &Val::lanes).lanes;
  for (size_t i = op == Op::Select ? 1 : 0; i < operands.size(); ++i) {
    operands[i] = splat(operands[i], lanes);
  }
  Val result = operands.back();
  if (op == Op::Select) {
    result.raw = builder.CreateSelect(operands[0].raw, operands[1].raw, operands[2].raw);
  } else if (operands.size() == 1) {
    result.raw = state_->unary(op, result.raw, result.dtype);
  } else if (isFloat(result.dtype)) {
    result.raw = state_->onFloats(op, operands[0].raw, result.raw);
  } else {
    result.raw = state_->onIntegers(op, operands[0].raw, result.raw, isSigned(result.dtype));
  }
  if (op >= Op::Less && op <= Op::Equal) result.dtype = DType::Bool;
  return result;
}

Val Code::divideUnsigned(const Val& a, const Val& b) {
  const int lanes = std::max(a.lanes, b.lanes);
  return {this, state_->builder.CreateUDiv(splat(a, lanes).raw, splat(b, lanes).raw), a.dtype,
          lanes};
}

Val Code::cast(const Val& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == DType::Bool) return ~eq(x, 0);
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::Type* type = state_->typeOf(dtype, x.lanes);
  llvm::Type* half = type->getWithNewType(builder.getHalfTy());
  llvm::Value* raw = nullptr;
  if (x.dtype == DType::F16) {
    raw = builder.CreateFPExt(builder.CreateBitCast(x.raw, half), type);
  } else if (dtype == DType::F16) {
    raw = builder.CreateBitCast(builder.CreateFPTrunc(x.raw, half), type);
  } else if (dtype == DType::BF16) {
    llvm::Type* brain = type->getWithNewType(builder.getBFloatTy());
    raw = builder.CreateBitCast(builder.CreateFPTrunc(x.raw, brain), type);
  } else if (isFloat(dtype) && isFloat(x.dtype)) {
    raw = builder.CreateFPCast(x.raw, type);
  } else if (isFloat(dtype)) {
    raw = isSigned(x.dtype) ? builder.CreateSIToFP(x.raw, type) : builder.CreateUIToFP(x.raw, type);
  } else if (!isFloat(x.dtype)) {
    raw = builder.CreateIntCast(x.raw, type, isSigned(x.dtype));
  } else if (dtype == DType::U64) {
    raw = builder.CreateFreeze(builder.CreateFPToUI(x.raw, type));
  } else {
    // As in eager, a float goes to a narrow integer through a wider one, and so wraps. One that is
    // out of even that range gives whatever the instruction does.
    const DType wide = isSigned(dtype) && byteSize(dtype) <= 4 ? DType::I32 : DType::I64;
    raw = builder.CreateFreeze(builder.CreateFPToSI(x.raw, state_->typeOf(wide, x.lanes)));
    raw = builder.CreateTrunc(raw, type);
  }
  return {this, raw, dtype, x.lanes};
}

Val Code::bitcast(const Val& x, DType dtype) {
  const int lanes = x.lanes * byteSize(x.dtype) / byteSize(dtype);
  return {this, state_->builder.CreateBitCast(x.raw, state_->typeOf(dtype, lanes)), dtype, lanes};
}

Val Code::intrinsic(const std::string& name, DType result, const std::vector<Val>& operands) {
  llvm::IRBuilder<>& builder = state_->builder;
  std::vector<llvm::Value*> values;
  std::vector<llvm::Type*> types;
  for (const Val& x : operands) {
    llvm::Type* own = x.raw->getType();
    types.push_back(x.dtype == DType::BF16 ? own->getWithNewType(builder.getBFloatTy()) : own);
    values.push_back(builder.CreateBitCast(x.raw, types.back()));
  }
  const int lanes = operands[0].lanes * byteSize(operands[0].dtype) / byteSize(result);
  const llvm::FunctionCallee callee = state_->function.getParent()->getOrInsertFunction(
      name, llvm::FunctionType::get(state_->typeOf(result, lanes), types, false));
  return {this, builder.CreateCall(callee, values), result, lanes};
}

Val Code::shuffle(const Val& a, const Val& b, const std::vector<int>& positions) {
  if (positions.size() == 1) return lane(a, integer(positions[0]));
  return {this, state_->builder.CreateShuffleVector(a.raw, b.raw, positions), a.dtype,
          static_cast<int>(positions.size())};
}

Val Code::lane(const Val& vector, const Val& position) {
  if (vector.lanes == 1) return vector;
  return {this, state_->builder.CreateExtractElement(vector.raw, position.raw), vector.dtype};
}

Val Code::fold(Op combine, const Val& vector) {
  return fold([&](const Val& a, const Val& b) { return apply(combine, {a, b}); }, vector);
}

Val Code::fold(const std::function<Val(const Val&, const Val&)>& combine, Val vector) {
  while (vector.lanes > 1) {
    const auto half = [&](int first) {
      std::vector<int> positions(vector.lanes / 2);
      std::iota(positions.begin(), positions.end(), first);
      return shuffle(vector, vector, positions);
    };
    const Val low = half(0);
    vector = combine(low, half(vector.lanes / 2));
  }
  return vector;
}

Val Code::any(const Val& mask) {
  if (!target_.threads->hasVectorUnit) return fold(Op::Or, mask);
  return mask.lanes == 1 ? mask : Val{this, state_->builder.CreateOrReduce(mask.raw), DType::Bool};
}

Val Code::firstOf(const Val& mask) {
  return fold(Op::Min, select(mask, iota(mask.lanes, DType::I32), mask.lanes));
}

Val Code::bitsOf(const Val& mask) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::Value* bits = builder.CreateBitCast(mask.raw, builder.getIntNTy(mask.lanes));
  return {this, builder.CreateZExt(bits, builder.getInt64Ty())};
}

Val Code::countOf(const Val& mask) {
  return {this, state_->builder.CreateUnaryIntrinsic(intrinsic::ctpop, bitsOf(mask).raw)};
}

Val Code::bitWidth(const Val& x) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::Value* zeros = builder.CreateBinaryIntrinsic(intrinsic::ctlz, x.raw, builder.getFalse());
  return int64_t{8} * byteSize(x.dtype) - Val{this, zeros, x.dtype, x.lanes};
}

Val Code::array(DType dtype, int64_t count) {
  llvm::AllocaInst* memory =
      state_->allocate(llvm::ArrayType::get(state_->typeOf(inMemory(dtype)), count));
  memory->setAlignment(llvm::Align(64));
  return {this, memory, dtype, 1, true};
}

Val Code::load(const Val& pointer, int lanes, const Mask& mask) {
  const DType stored = inMemory(pointer.dtype);
  llvm::Type* type = state_->typeOf(stored, lanes);
  llvm::Value* raw = nullptr;
  if (mask && lanes > 1) {
    raw = state_->builder.CreateMaskedLoad(type, pointer.raw, alignmentOf(pointer), mask->raw,
                                           llvm::Constant::getNullValue(type));
  } else {
    raw = state_->builder.CreateAlignedLoad(type, pointer.raw, alignmentOf(pointer));
  }
  return cast({this, raw, stored, lanes}, pointer.dtype);
}

void Code::store(const Val& pointer, const Val& value, const Mask& mask) {
  llvm::Value* raw = value.isPointer ? value.raw : cast(value, inMemory(value.dtype)).raw;
  if (mask && value.lanes > 1) {
    state_->builder.CreateMaskedStore(raw, pointer.raw, alignmentOf(pointer), mask->raw);
  } else {
    state_->builder.CreateAlignedStore(raw, pointer.raw, alignmentOf(pointer));
  }
}

Val Code::gather(const Val& pointer, const Val& offsets, const Mask& mask) {
  const DType stored = inMemory(pointer.dtype);
  llvm::Type* type = state_->typeOf(stored, offsets.lanes);
  llvm::Value* raw =
      state_->builder.CreateMaskedGather(type, (pointer + offsets).raw, alignmentOf(pointer),
                                         rawOf(mask), llvm::Constant::getNullValue(type));
  return cast({this, raw, stored, offsets.lanes}, pointer.dtype);
}

void Code::scatter(const Val& pointer, const Val& offsets, const Val& value, const Mask& mask) {
  state_->builder.CreateMaskedScatter(cast(value, inMemory(value.dtype)).raw,
                                      (pointer + offsets).raw, alignmentOf(pointer), rawOf(mask));
}

Val Code::pointerAt(const Val& record, size_t offset) {
  const Val field = record.as(DType::U8) + static_cast<int64_t>(offset);
  llvm::Value* raw = state_->builder.CreateLoad(state_->builder.getPtrTy(), field.raw);
  return {this, raw, DType::U8, 1, true};
}

Val Code::integerAt(const Val& record, size_t offset) {
  return load((record.as(DType::U8) + static_cast<int64_t>(offset)).as(DType::I64));
}

void Code::prefetch(const Val& pointer, int level) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::Value* forReading = builder.getInt32(0);
  llvm::Value* locality = builder.getInt32(4 - level);
  llvm::Value* asData = builder.getInt32(1);
  builder.CreateIntrinsic(intrinsic::prefetch, {builder.getPtrTy()},
                          {pointer.raw, forReading, locality, asData});
}

void Code::fence() { instruction("", {}, {}); }

Val Code::pinned(const Val& vector) {
  auto* type = llvm::FunctionType::get(vector.raw->getType(), {vector.raw->getType()}, false);
  const char* constraints = target_.family == loader::Family::X86 ? "=v,0" : "=w,0";
  Val same = vector;
  same.raw = state_->builder.CreateCall(type, llvm::InlineAsm::get(type, "", constraints, true),
                                        {vector.raw});
  return same;
}

Val Code::isNull(const Val& pointer) {
  return {this, state_->builder.CreateIsNull(pointer.raw), DType::Bool};
}

Val Code::null() {
  return {this, llvm::ConstantPointerNull::get(state_->builder.getPtrTy()), DType::U8, 1, true};
}

Val Code::constantRecord(const std::vector<Val>& fields) {
  std::vector<llvm::Constant*> constants;
  constants.reserve(fields.size());
  for (const Val& field : fields) constants.push_back(llvm::cast<llvm::Constant>(field.raw));
  llvm::Constant* record = llvm::ConstantStruct::getAnon(state_->context, constants);
  auto* global = new llvm::GlobalVariable(*state_->function.getParent(), record->getType(), true,
                                          llvm::GlobalValue::PrivateLinkage, record);
  return {this, global, DType::U8, 1, true};
}

Val Code::constantBytes(std::string_view bytes) {
  llvm::GlobalVariable* global = state_->builder.CreateGlobalString(bytes);
  global->setAlignment(llvm::Align(16));
  return {this, global, DType::U8, 1, true};
}

Val Code::sharedArray(DType dtype, int64_t count) {
  llvm::Type* type = llvm::ArrayType::get(state_->typeOf(inMemory(dtype)), count);
  auto* global =
      new llvm::GlobalVariable(*state_->function.getParent(), type, false,
                               llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(type),
                               "shared", nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  global->setAlignment(llvm::Align(16));
  return {this, state_->builder.CreateAddrSpaceCast(global, state_->builder.getPtrTy()), dtype, 1,
          true};
}

Val Code::sharedAddress(const Val& pointer) {
  return {this, state_->addressIn(kSharedSpace, pointer, DType::U32), DType::U32};
}

Val Code::globalAddress(const Val& pointer) {
  return {this, state_->addressIn(kGlobalSpace, pointer, DType::I64), DType::I64};
}

std::vector<Val> Code::instruction(const std::string& text, const std::vector<DType>& results,
                                   const std::vector<Val>& operands, bool isPure) {
  std::vector<std::string> constraints;
  std::vector<llvm::Type*> given;
  for (const DType dtype : results) {
    constraints.push_back("=" + registerClassOf(dtype));
    given.push_back(state_->typeOf(dtype));
  }
  std::vector<llvm::Type*> types;
  std::vector<llvm::Value*> values;
  for (const Val& operand : operands) {
    constraints.push_back(registerClassOf(operand.dtype));
    types.push_back(operand.raw->getType());
    values.push_back(operand.raw);
  }
  if (!isPure) constraints.emplace_back("~{memory}");
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::Type* result = given.empty() ? builder.getVoidTy() : given[0];
  if (given.size() > 1) result = llvm::StructType::get(state_->context, given);
  auto* type = llvm::FunctionType::get(result, types, false);
  llvm::CallInst* call = builder.CreateCall(
      type, llvm::InlineAsm::get(type, text, llvm::join(constraints, ","), !isPure), values);
  call->setDoesNotThrow();
  if (isPure) call->setDoesNotAccessMemory(), call->addFnAttr(llvm::Attribute::WillReturn);
  if (!isPure) call->setConvergent();
  std::vector<Val> parts;
  for (unsigned i = 0; i < results.size(); ++i) {
    parts.push_back(
        {this, given.size() > 1 ? builder.CreateExtractValue(call, i) : call, results[i]});
  }
  return parts;
}

Val Code::function(const std::string& name) {
  llvm::Module& module = *state_->function.getParent();
  llvm::Function* found = module.getFunction(name);
  if (found == nullptr) {
    auto* unknown = llvm::FunctionType::get(state_->builder.getVoidTy(), false);
    found = llvm::Function::Create(unknown, llvm::GlobalValue::ExternalLinkage, name, module);
    found->setVisibility(llvm::GlobalValue::HiddenVisibility);
  }
  return {this, found, DType::U8, 1, true};
}

void Code::when(const Val& holds, const Body& then, const Body& otherwise) {
  if (const std::optional<int64_t> known = holds.known()) {
    if (const Body& taken = *known != 0 ? then : otherwise) taken();
    return;
  }
  state_->branch(holds, then, otherwise, nullptr);
}

void Code::rarely(const Val& holds, const Body& then) {
  state_->branch(holds, then, {}, llvm::MDBuilder(state_->context).createUnlikelyBranchWeights());
}

void Code::loop(const Number& begin, const Number& end, const Number& step,
                const std::function<void(const Val&)>& body) {
  const Val first = begin.in(*this);
  when(first < end, [&] {
    if ((end <= first + step).known() == 1) return body(first);
    Var counter(first);
    llvm::BasicBlock* top = state_->newBlock();
    state_->builder.CreateBr(top);
    state_->builder.SetInsertPoint(top);
    const Val current = counter.get();
    body(current);
    counter.set(current + step);
    llvm::BasicBlock* after = state_->newBlock();
    state_->builder.CreateCondBr((counter.get() < end).raw, top, after);
    state_->builder.SetInsertPoint(after);
  });
}

void Code::loopWhile(const std::function<Val()>& holds, const Body& body) {
  llvm::BasicBlock* top = state_->newBlock();
  llvm::BasicBlock* inside = state_->newBlock();
  llvm::BasicBlock* after = state_->newBlock();
  state_->builder.CreateBr(top);
  state_->builder.SetInsertPoint(top);
  const Val again = holds();
  state_->builder.CreateCondBr(again.raw, inside, after);
  state_->fill(inside, body, top);
  state_->builder.SetInsertPoint(after);
}

void Code::endBlock() {
  llvm::BasicBlock* next = state_->newBlock();
  state_->builder.CreateBr(next);
  state_->builder.SetInsertPoint(next);
}

void Code::choose(const Val& chosen, int first, int last, const std::function<void(int)>& body) {
  if (first == last) return body(last);
  when(eq(chosen, last), [&] { body(last); }, [&] { choose(chosen, first, last - 1, body); });
}

Val Code::call(const Val& callee, const std::vector<Val>& arguments, bool returnsPointer) {
  llvm::IRBuilder<>& builder = state_->builder;
  std::vector<llvm::Value*> values;
  std::vector<llvm::Type*> types;
  for (const Val& argument : arguments) {
    values.push_back(argument.raw);
    types.push_back(argument.raw->getType());
  }
  llvm::Type* result = returnsPointer ? builder.getPtrTy() : builder.getVoidTy();
  auto* type = llvm::FunctionType::get(result, types, false);
  return {this, builder.CreateCall(type, callee.raw, values), DType::U8, 1, true};
}

void Code::call(const std::string& name, const std::vector<Val>& arguments) {
  llvm::Module& module = *state_->function.getParent();
  if (module.getFunction(name) == nullptr) {
    std::vector<llvm::Type*> types;
    types.reserve(arguments.size());
    for (const Val& argument : arguments) types.push_back(argument.raw->getType());
    auto* type = llvm::FunctionType::get(state_->builder.getVoidTy(), types, false);
    llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module)
        ->setVisibility(llvm::GlobalValue::HiddenVisibility);
  }
  call(function(name), arguments);
}

void Code::leave(const std::optional<Val>& result) {
  state_->builder.CreateRet(result ? result->raw : nullptr);
  state_->builder.SetInsertPoint(state_->newBlock());
}

}  // namespace aotc::kernels
