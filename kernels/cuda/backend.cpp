#include "kernels/cuda/backend.h"

#include <algorithm>

#include "kernels/codegen/parameters.h"
#include "kernels/cuda/fused_attention.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/products.h"
#include "kernels/cuda/target.h"
#include "kernels/identity.h"
#include "loader/format/abi_cuda.h"

namespace aotc::kernels::cuda {
namespace {

/// Each run of ptxas costs about as much as a small kernel does.
constexpr size_t kKernelsInModule = 6;
/// They fill the 4,096 bytes that a driver allows. ptxas lets more through.
constexpr size_t kMostParameters = 512;

/// The host's side of a launch.
class Launcher {
 public:
  Launcher(Emitter& emitter, const Val& call)
      : emitter_(emitter), code_(emitter.code()), call_(call) {}

  Val stored(const std::vector<Val>& words) const {
    const Val memory = code_.array(DType::I64, std::ssize(words));
    for (int64_t i = 0; i < std::ssize(words); ++i) code_.store(memory + i, words[i]);
    return memory;
  }

  Val service(size_t offset, std::vector<Val> arguments, bool returnsPointer) const {
    arguments.insert(arguments.begin(), call_);
    const Val host = code_.pointerAt(call_, offsetof(aotc_abi_call, cuda));
    return code_.call(code_.pointerAt(host, offset), arguments, returnsPointer);
  }

  /// Leaves if a library does the kernel's work.
  void offer(size_t offset, const Kernel& kernel, const Val& record) const {
    code_.when(0 < emitter_.index(product(kernel.extents)), [&] {
      code_.when(~code_.isNull(service(offset, {record}, true)), [&] { code_.leave(); });
    });
  }

  void launch(int64_t kernel, const Sym& blocks, const Val& parameters) const {
    const Val count = emitter_.index(blocks);
    code_.when(0 < count, [&] {
      service(offsetof(aotc_abi_cuda_host, launch), {code_.integer(kernel), count, parameters},
              false);
    });
  }

 private:
  Emitter& emitter_;
  Code& code_;
  Val call_;
};

LauncherMaker launcherMaker(
    const Kernel& kernel,
    std::function<void(Emitter&, const Launcher&, const std::vector<Val>&)> body,
    Module::Type result = Module::Type::Void) {
  return [&kernel, body = std::move(body), result](Module& module, const std::string& name) {
    const Parameters parameters{kernel};
    module.define({name, parameters.types(Module::Type::Pointer), result},
                  [&](Code& code, const std::vector<Val>& values) {
                    Emitter emitter = parameters.emitter(code, values);
                    body(emitter, Launcher(emitter, values[0]), values);
                  });
  };
}

LauncherMaker launcherFor(const Kernel& kernel, const Sym& blocks, int64_t number,
                          bool isLateWriter) {
  return launcherMaker(
      kernel, [=, &kernel](Emitter& emitter, const Launcher& launcher, std::vector<Val> values) {
        // A library would write even if a check had failed.
        if (const auto record = attentionRecord(emitter, kernel); record && !isLateWriter)
          launcher.offer(offsetof(aotc_abi_cuda_host, attend), kernel,
                         launcher.stored(record->words()));
        values[0] = emitter.code().pointerAt(values[0], offsetof(aotc_abi_call, cuda_failure));
        launcher.launch(number, blocks, launcher.stored(values));
      });
}

LauncherMaker launcherFor(const Kernel& kernel, const ProductCall& call, int64_t number) {
  return launcherMaker(kernel, [=, &kernel](Emitter& emitter, const Launcher& launcher,
                                            const std::vector<Val>& /*values*/) {
    const Val record = launcher.stored(call.record(emitter).words());
    if (call.service) launcher.offer(*call.service, kernel, record);
    launcher.launch(number, call.blocks, record);
  });
}

/// It returns what the service does.
LauncherMaker launcherFor(const Kernel& kernel, const lowering::FourierKernel& offer) {
  const auto body = [&](Emitter& emitter, const Launcher& launcher,
                        const std::vector<Val>& /*values*/) {
    Code& code = emitter.code();
    code.when(eq(emitter.index(product(kernel.extents)), 0), [&] { code.leave(code.null()); });
    using Fourier = aotc_abi_fourier;
    Record record(std::vector(sizeof(Fourier) / sizeof(int64_t), code.integer(0)));
    const auto addressOf = [&](const Expr& first) {
      return emitter.operand(first->source, first.dtype()) + emitter.index(first->indices[0]);
    };
    record(offsetof(Fourier, dtype)) = code.integer(static_cast<int64_t>(offer.target.dtype()));
    record(offsetof(Fourier, is_real)) = code.integer(offer.isReal ? 1 : 0);
    record(offsetof(Fourier, is_inverse)) = code.integer(offer.isInverse ? 1 : 0);
    record(offsetof(Fourier, result)) = addressOf(offer.target);
    record(offsetof(Fourier, input)) = addressOf(offer.input);
    record(offsetof(Fourier, batch)) = emitter.index(kernel.extents[0]);
    record(offsetof(Fourier, rank)) = code.integer(std::ssize(kernel.extents) - 1);
    for (size_t d = 1; d < kernel.extents.size(); ++d)
      record(offsetof(Fourier, lengths), d - 1) = emitter.index(kernel.extents[d]);
    code.leave(launcher.service(offsetof(aotc_abi_cuda_host, fourier),
                                {launcher.stored(record.words())}, true));
  };
  return launcherMaker(kernel, body, Module::Type::Pointer);
}

/// By kernel: whether it writes to an input or to state when a check may have failed.
std::vector<bool> findLateWriters(const Schedule& schedule) {
  using lowering::Buffer;
  std::vector<bool> found(schedule.kernels.size());
  bool mayHaveFailed = false;
  for (const lowering::Step& step : schedule.steps) {
    // A later step of a loop's body comes before this one too.
    if (std::holds_alternative<lowering::Loop>(step.action)) {
      mayHaveFailed = std::ranges::any_of(schedule.kernels, lowering::canFail);
    }
    const auto* launch = std::get_if<lowering::Launch>(&step.action);
    if (launch == nullptr) continue;
    mayHaveFailed = mayHaveFailed || canFail(schedule.kernels[launch->kernel]);
    const Buffer::Kind kind = schedule.buffers[launch->operands[0]].kind;
    if (mayHaveFailed && (kind == Buffer::Kind::Input || kind == Buffer::Kind::State))
      found[launch->kernel] = true;
  }
  return found;
}

DeviceKernel deviceKernelFor(const std::string& name, const Kernel& kernel, const Grid& grid,
                             bool isLateWriter) {
  const Parameters parameters{kernel};
  if (parameters.count() > kMostParameters) {
    throw UserError(
        "the kernel {} depends on {} tensors and dynamic sizes, and a GPU allows {}\n"
        "  help: export with fewer independent dynamic sizes",
        name, parameters.count() - 1, kMostParameters - 1);
  }
  std::vector<Module::Type> types = parameters.types(Module::Type::Unaliased);
  // Threads may pass values to each other through the result.
  types[1] = Module::Type::Pointer;
  const auto body = [=](Code& code, const std::vector<Val>& values) {
    Emitter emitter = parameters.emitter(code, values);
    if (isLateWriter) emitter.guardStores();
    grid.emit(emitter);
  };
  return {{.name = name, .parameters = types, .threads = grid.threads},
          body,
          std::holds_alternative<lowering::AttentionKernel>(kernel.body)};
}

}  // namespace

std::vector<LauncherMaker> CudaBackend::plan(const Function& function, std::vector<Job>& jobs) {
  const std::vector<bool> lateWriters = findLateWriters(*function.schedule);
  std::vector<LauncherMaker> launchers;
  for (const Kernel& kernel : function.schedule->kernels) {
    const bool isLateWriter = lateWriters[launchers.size()];
    LauncherMaker& launcher = launchers_[identityOf(kernel).add(isLateWriter ? 1 : 0)];
    if (!launcher) launcher = planKernel(function.name + "_" + kernel.name, kernel, isLateWriter);
    launchers.push_back(launcher);
  }
  while (modulesWithJobs_ < modules_.size()) jobs.push_back(jobFor(modulesWithJobs_++));
  return launchers;
}

LauncherMaker CudaBackend::planKernel(const std::string& name, const Kernel& kernel,
                                      bool isLateWriter) {
  if (const auto* offer = std::get_if<lowering::FourierKernel>(&kernel.body))
    return launcherFor(kernel, *offer);
  const auto* product = std::get_if<lowering::ProductKernel>(&kernel.body);
  if (product != nullptr && product->method == prim::Product::Method::Library) {
    const ProductCall call = planCall(*product);
    return launcherFor(kernel, call, add(call.kernel));
  }
  const auto plan = [&](const auto& body) -> Grid {
    if constexpr (requires { planGrid(kernel, body); }) {
      return planGrid(kernel, body);
    } else {
      throw InternalError("a GPU cannot run {}", kernel.name);
    }
  };
  const Grid grid = std::visit(plan, kernel.body);
  return launcherFor(kernel, grid.blocks, add(deviceKernelFor(name, kernel, grid, isLateWriter)),
                     isLateWriter);
}

int64_t CudaBackend::add(DeviceKernel kernel) {
  const auto isSame = [&](const DeviceKernel& known) {
    return known.signature.name == kernel.signature.name;
  };
  if (const auto found = std::ranges::find_if(kernels_, isSame); found != kernels_.end())
    return found - kernels_.begin();
  if (kernel.isLarge || !open_ || modules_[*open_].kernels.size() == kKernelsInModule) {
    if (!kernel.isLarge) open_ = modules_.size();
    modules_.emplace_back().assembled.resize(assembler_.architectures().size());
  }
  (kernel.isLarge ? modules_.back() : modules_[*open_]).kernels.push_back(kernels_.size());
  kernels_.push_back(std::move(kernel));
  return std::ssize(kernels_) - 1;
}

Job CudaBackend::jobFor(size_t module) {
  const auto define = [this, module](Module& into) {
    for (const size_t k : modules_[module].kernels)
      into.define(kernels_[k].signature, kernels_[k].body);
  };
  const auto take = [this, module](std::string ptx) { modules_[module].ptx = std::move(ptx); };
  return {.target = ptxTarget(), .define = define, .take = take};
}

std::optional<Val> CudaBackend::fetch(const Val& call, const Val& element) const {
  Code& code = *call.code;
  const Val copy = code.array(element.dtype, 1);
  const Val services = code.pointerAt(call, offsetof(aotc_abi_call, cuda));
  code.call(code.pointerAt(services, offsetof(aotc_abi_cuda_host, read)),
            {call, copy, element, code.integer(byteSize(element.dtype))});
  return copy;
}

void CudaBackend::assemble(size_t step) {
  DeviceModule& module = modules_[step % modules_.size()];
  const size_t target = step / modules_.size();
  module.assembled[target] = assembler_.assemble(module.ptx, assembler_.architectures()[target]);
}

void CudaBackend::show(const lowering::StageObserver& observe) const {
  std::string ptx;
  std::string report;
  for (const DeviceModule& module : modules_) {
    ptx += module.ptx;
    for (const Assembler::Output& output : module.assembled) report += output.report;
  }
  observe("kernels", "ptx", [&] { return ptx; });
  observe("ptxas", "txt", [&] { return report; });
}

std::optional<Val> CudaBackend::emitRecord(Code& code) const {
  std::vector<Val> modules;
  std::vector<Val> kernels(kernels_.size() * 4);
  for (int64_t m = 0; m < std::ssize(modules_); ++m) {
    const DeviceModule& module = modules_[m];
    std::vector<Val> cubins;
    for (size_t i = 0; i < module.assembled.size(); ++i) {
      const std::string& cubin = module.assembled[i].cubin;
      cubins.insert(cubins.end(), {code.integer(assembler_.architectures()[i]),
                                   code.constantBytes(cubin), code.integer(std::ssize(cubin))});
    }
    modules.insert(modules.end(),
                   {code.constantBytes(module.ptx), code.integer(std::ssize(module.assembled)),
                    code.constantRecord(cubins)});
    for (const size_t k : module.kernels) {
      const Module::Signature& signature = kernels_[k].signature;
      std::ranges::copy(std::array{code.constantBytes(signature.name), code.integer(m),
                                   code.integer(std::ssize(signature.parameters)),
                                   code.integer(signature.threads)},
                        &kernels[4 * k]);
    }
  }
  return code.constantRecord({code.integer(std::ssize(modules_)), code.constantRecord(modules),
                              code.integer(std::ssize(kernels_)), code.constantRecord(kernels)});
}

}  // namespace aotc::kernels::cuda
