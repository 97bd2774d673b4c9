#include "loader/cuda/kernels.h"

#include <span>
#include <utility>

#include "loader/format/targets.h"
#include "loader/names.h"

namespace aotc::loader::cuda {
namespace {

constexpr std::string_view kPtx = "ptx";

/// A cubin runs within its major version, on the same minor one or a later.
bool serves(int64_t cubin, int device) { return cubin / 10 == device / 10 && cubin <= device; }

const aotc_abi_cubin* bestCubin(const aotc_abi_cuda_module& module, int architecture) {
  const aotc_abi_cubin* best = nullptr;
  for (const aotc_abi_cubin& cubin : std::span(module.cubins, module.cubin_count)) {
    if (!serves(cubin.architecture, architecture)) continue;
    if (best == nullptr || cubin.architecture > best->architecture) best = &cubin;
  }
  return best;
}

std::string howToTarget(int architecture) {
  std::string help = "this release of aotc has no --target for it";
  for (const int known : kCudaArchitectures) {
    if (serves(known, architecture)) help = concat("export it again with --target sm_", known);
  }
  return help;
}

}  // namespace

Kernels::Kernels(const Device& device, const aotc_abi_cuda_code& code, const Log& log) {
  for (const auto& module : std::span(code.modules, code.module_count)) {
    modules_.push_back(load(device, module, log));
  }
  for (const aotc_abi_cuda_kernel& kernel : std::span(code.kernels, code.kernel_count)) {
    if (static_cast<size_t>(kernel.module) >= modules_.size() ||
        static_cast<size_t>(kernel.parameter_count) > kMaxParameters || kernel.threads <= 0) {
      throw Error(Code::Corrupt, "the model's code describes the kernel ", kernel.name, " wrongly");
    }
    void* function = nullptr;
    device.check(device.cuModuleGetFunction(&function, modules_[kernel.module].get(), kernel.name),
                 concat("load the kernel ", kernel.name));
    kernels_.push_back({kernel.name, function, static_cast<size_t>(kernel.parameter_count),
                        static_cast<unsigned>(kernel.threads)});
  }
}

Handle Kernels::load(const Device& device, const aotc_abi_cuda_module& module, const Log& log) {
  void* loaded = nullptr;
  const auto attempt = [&](const void* image) {
    const int result = device.cuModuleLoadData(&loaded, image);
    if (result == kErrorOutOfMemory) device.fail(result, "load the model's kernels");
    return result;
  };
  std::string problem = "it has no cubin for that architecture";
  std::string help = howToTarget(device.architecture());
  if (const aotc_abi_cubin* cubin = bestCubin(module, device.architecture())) {
    // The driver reads a cubin as an ELF file, which must be aligned.
    const auto* bytes = static_cast<const char*>(cubin->data);
    const int result = attempt(std::vector<char>(bytes, bytes + cubin->bytes).data());
    if (result == kSuccess) {
      if (target_ != kPtx) target_ = concat("sm_", cubin->architecture);
      return device.own(loaded, device.cuModuleUnload);
    }
    problem = concat("the driver rejects its cubin: ", device.explain(result));
    help = "upgrade the driver";
  }
  if (const int result = attempt(module.ptx); result != kSuccess) {
    throw Error(Code::Incompatible, "the artifact has no code for ", device.description(), ": ",
                problem, ", and the driver cannot compile its PTX: ", device.explain(result), "; ",
                help);
  }
  if (std::exchange(target_, kPtx) != kPtx) {
    log.warn(concat("the driver has compiled the artifact's PTX for ", device.description(),
                    ", which makes loading slow: ", problem, "; ", help));
  }
  return device.own(loaded, device.cuModuleUnload);
}

const Kernel& Kernels::at(int64_t index) const {
  if (static_cast<size_t>(index) >= kernels_.size()) {
    throw Error(Code::Internal, "the model's code has no kernel ", index);
  }
  return kernels_[index];
}

}  // namespace aotc::loader::cuda
