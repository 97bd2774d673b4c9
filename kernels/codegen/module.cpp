#include "kernels/codegen/module.h"

#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <array>
#include <map>
#include <mutex>

namespace aotc::kernels {
namespace {

/// Its functions are kernels, with passes of their own, and its output is text.
bool isPtx(const Target& target) { return target.family == loader::Family::Nvptx; }

/// The generators vectorize, unroll and hoist for themselves, so little is left to do.
constexpr const char* kPasses =
    "always-inline,function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa("
    "licm),adce)";
/// A GPU has vectors only in its loads and stores.
constexpr const char* kGpuPasses =
    "function(sroa,scalarize-masked-mem-intrin,scalarizer,early-cse,instcombine<no-verify-fixpoint>"
    ","
    "simplifycfg,loop-mssa(licm),adce),function-attrs";

/// Such as "+dotprod,+i8mm".
std::string extensionsOf(const Target& target) {
  std::string names;
  for (const loader::CpuExtension& extension : loader::kCpuExtensions) {
    if (target.has(extension.bit))
      names += (names.empty() ? "+" : ",+") + std::string(extension.name);
  }
  return names;
}

std::unique_ptr<llvm::TargetMachine> machineFor(const Target& target, llvm::CodeGenOptLevel level) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    // These take a fifth of the time, and do nothing for loops that are already in their best form.
    const std::array options = {"aotc", "-disable-lsr", "-enable-misched=false"};
    llvm::cl::ParseCommandLineOptions(options.size(), options.data());
  });
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(target.triple, error);
  if (backend == nullptr) throw InternalError("{}", error);
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(target.triple, target.cpu, isPtx(target) ? "+ptx70" : "", {},
                                   llvm::Reloc::PIC_, std::nullopt, level));
}

/// A CPU's passes, without the optional ones that take time and find nothing to speed up in what
/// the generators emit.
class LeanPasses final : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    constexpr auto kLeftOut = std::to_array<llvm::StringRef>(
        {"consthoist", "early-tailduplication", "expand-memcmp", "machine-latecleanup",
         "mergeicmps", "postra-machine-sink", "shrink-wrap", "x86-cf-opt",
         "x86-domain-reassignment", "x86-lvi-load", "x86-optimize-LEAs"});
    std::unique_ptr<llvm::Pass> owned(pass);
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (info == nullptr || !llvm::is_contained(kLeftOut, info->getPassArgument()))
      PassManager::add(owned.release());
  }
};

/// Making one takes as long as compiling a small kernel, so each thread keeps those for CPUs.
std::shared_ptr<llvm::TargetMachine> optimizingMachineFor(const Target& target) {
  thread_local std::map<std::string_view, std::shared_ptr<llvm::TargetMachine>> byCpu;
  if (const auto found = byCpu.find(target.cpu); found != byCpu.end()) return found->second;
  std::shared_ptr made = machineFor(target, llvm::CodeGenOptLevel::Default);
  if (!isPtx(target)) byCpu.emplace(target.cpu, made);
  return made;
}

/// LLVM 19 folds a choice between `x` and `(x & c) | (y & ~c)` into one masked AVX-512 `vpternlog`
/// with the wrong truth table. A fence, which costs no instruction, keeps the two apart.
void fenceMergedBits(llvm::SelectInst& select) {
  const unsigned bits = select.getType()->getScalarSizeInBits();
  if (!select.getType()->isVectorTy() || (bits != 32 && bits != 64)) return;
  llvm::IRBuilder<> builder(&select);
  for (const unsigned arm : {1, 2}) {
    llvm::Value* source = select.getOperand(arm);
    while (auto* cast = llvm::dyn_cast<llvm::BitCastInst>(source)) source = cast->getOperand(0);
    const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(source);
    if (llvm::Operator::getOpcode(source) != llvm::Instruction::Or &&
        (call == nullptr || call->getIntrinsicID() != llvm::Intrinsic::copysign)) {
      continue;
    }
    llvm::Type* real =
        select.getType()->getWithNewType(bits == 32 ? builder.getFloatTy() : builder.getDoubleTy());
    llvm::Value* fenced =
        builder.CreateArithmeticFence(builder.CreateBitCast(select.getOperand(arm), real), real);
    select.setOperand(arm, builder.CreateBitCast(fenced, select.getType()));
  }
}

/// The number of threads tells ptxas how many registers each may have.
void markAsKernel(llvm::Function& function, int threads) {
  llvm::LLVMContext& context = function.getContext();
  function.setConvergent();
  for (const auto& [key, number] : {std::pair{"kernel", 1}, {"maxntidx", threads}}) {
    llvm::Constant* value = llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), number);
    function.getParent()
        ->getOrInsertNamedMetadata("nvvm.annotations")
        ->addOperand(llvm::MDNode::get(
            context, {llvm::ValueAsMetadata::get(&function), llvm::MDString::get(context, key),
                      llvm::ValueAsMetadata::get(value)}));
  }
}

}  // namespace

struct Module::State {
  explicit State(const Target& target) : target(target), machine(optimizingMachineFor(target)) {
    context.setDiscardValueNames(true);
    module.setTargetTriple(target.triple);
    module.setDataLayout(machine->createDataLayout());
  }

  llvm::Type* typeOf(Type type) {
    switch (type) {
      case Type::Void: return llvm::Type::getVoidTy(context);
      case Type::I32: return llvm::Type::getInt32Ty(context);
      case Type::I64: return llvm::Type::getInt64Ty(context);
      default: return llvm::PointerType::getUnqual(context);
    }
  }

  Target target;
  std::shared_ptr<llvm::TargetMachine> machine;
  bool isOptimized = false;
  llvm::LLVMContext context;
  llvm::Module module{"", context};
};

Module::Module(const Target& target) : state_(std::make_unique<State>(target)) {}
Module::~Module() = default;

void Module::define(const Signature& signature,
                    const std::function<void(Code&, const std::vector<Val>&)>& body) {
  std::vector<llvm::Type*> types;
  types.reserve(signature.parameters.size());
  for (const Type type : signature.parameters) types.push_back(state_->typeOf(type));
  const auto linkage = signature.visibility == Visibility::Inlined
                           ? llvm::Function::InternalLinkage
                           : llvm::Function::ExternalLinkage;
  llvm::Function& function = *llvm::Function::Create(
      llvm::FunctionType::get(state_->typeOf(signature.result), types, false), linkage,
      signature.name, state_->module);
  if (signature.visibility == Visibility::Library && signature.threads == 0) {
    function.setVisibility(llvm::Function::HiddenVisibility);
  }
  if (signature.visibility == Visibility::Inlined)
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  const Target& target = state_->target;
  function.setDoesNotThrow();
  function.addFnAttr("target-cpu", target.cpu);
  function.addFnAttr("no-builtins");
  if (isPtx(target)) {
    markAsKernel(function, signature.threads);
  } else {
    function.setUWTableKind(llvm::UWTableKind::Default);
    function.addFnAttr("tune-cpu", target.tuning);
    if (const std::string names = extensionsOf(target); !names.empty())
      function.addFnAttr("target-features", names);
    function.addFnAttr("prefer-vector-width", std::to_string(8 * target.vectorBytes));
    // A frame can be larger than the guard page below a thread's stack.
    function.addFnAttr("probe-stack", "inline-asm");
  }

  {
    Code code(function, target);
    std::vector<Val> parameters;
    for (llvm::Argument& argument : function.args()) {
      const Type type = signature.parameters[argument.getArgNo()];
      if (type == Type::Unaliased) argument.addAttr(llvm::Attribute::NoAlias);
      const Val number{&code, &argument, type == Type::I32 ? DType::I32 : DType::I64};
      parameters.push_back(type >= Type::Pointer ? number.as(DType::U8) : number);
    }
    body(code, parameters);
  }
  std::string faults;
  llvm::raw_string_ostream stream(faults);
  if (llvm::verifyFunction(function, &stream)) {
    throw InternalError("the code of {} is malformed: {}", signature.name, faults);
  }
}

void Module::optimize() {
  state_->isOptimized = true;
  // The C interface spares us the pass builder's header, which is slow to compile.
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error =
      LLVMRunPasses(llvm::wrap(&state_->module), isPtx(state_->target) ? kGpuPasses : kPasses,
                    reinterpret_cast<LLVMTargetMachineRef>(state_->machine.get()), options);
  LLVMDisposePassBuilderOptions(options);
  if (error != nullptr) throw InternalError("{}", llvm::toString(llvm::unwrap(error)));
  if (state_->target.vectorBytes < 64) return;
  for (llvm::Function& function : state_->module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      if (auto* select = llvm::dyn_cast<llvm::SelectInst>(&instruction)) fenceMergedBits(*select);
    }
  }
}

std::string Module::text() const {
  std::string text;
  llvm::raw_string_ostream(text) << state_->module;
  return text;
}

std::string Module::compile() {
  const Target& target = state_->target;
  const std::shared_ptr<llvm::TargetMachine> machine =
      state_->isOptimized ? state_->machine : machineFor(target, llvm::CodeGenOptLevel::None);
  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  // Passes are not kept, since what they give would then depend on the modules before.
  const std::unique_ptr<llvm::legacy::PassManager> passes =
      isPtx(target) ? std::make_unique<llvm::legacy::PassManager>()
                    : std::make_unique<LeanPasses>();
  // Without this, the back end cannot tell which memory a pointer is into.
  if (isPtx(target))
    passes->add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
  const auto form =
      isPtx(target) ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  if (machine->addPassesToEmitFile(*passes, stream, nullptr, form))
    throw InternalError("LLVM cannot write objects for {}", target.triple);
  passes->run(state_->module);
  return std::string(object);
}

}  // namespace aotc::kernels
