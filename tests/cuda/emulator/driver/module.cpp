#include "tests/cuda/emulator/driver/module.h"

#include <cstdio>
#include <cstring>

#include "tests/cuda/emulator/handles.h"

namespace emulator {
namespace {

struct Module {
  Context* context;
  /// Null for a cubin.
  std::unique_ptr<ptx::Program> program;
  std::map<std::string, CUfunction> functions;
};

struct Function {
  std::weak_ptr<Module> module;
  /// Null for a cubin.
  const ptx::Kernel* kernel;
  int64_t dynamicSharedLimit;
};

int64_t liveFunctions = 0;
Handles<CUmodule, Module> modules("module", counters.live_modules, CUDA_ERROR_INVALID_HANDLE);
Handles<CUfunction, Function> functions("function", liveFunctions, CUDA_ERROR_INVALID_HANDLE);

int64_t staticSharedBytes(const ptx::Kernel* kernel) { return kernel ? kernel->shared.bytes : 0; }

CUmodule load(const void* image) {
  require(image != nullptr, CUDA_ERROR_INVALID_VALUE, "the image is null");
  const auto module = std::make_shared<Module>(Module{&currentContext()});
  forbidUnsafeCall();
  const auto add = [&](const std::string& name, const ptx::Kernel* kernel) {
    module->functions[name] = functions.add(std::make_shared<Function>(
        Function{module, kernel, (48 << 10) - staticSharedBytes(kernel)}));
  };
  const auto* characters = static_cast<const char*>(image);
  if (std::strncmp(characters, "\177ELF", 4) == 0) {
    if ((settings.rejects_images & 1) != 0) fail(CUDA_ERROR_INVALID_IMAGE);
    for (const std::string& name : kernelsInCubin(image)) add(name, nullptr);
    ++counters.cubins_loaded;
  } else {
    require(std::strstr(characters, ".version") != nullptr, CUDA_ERROR_INVALID_IMAGE,
            "the image is neither a cubin nor PTX");
    if ((settings.rejects_images & 2) != 0) fail(CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    module->program = ptx::parse(characters, module->context->device());
    // CUDA 11 began with PTX 7, and each major version since has added one.
    if (module->program->version / 10 > settings.driver_version / 1000 - 4) {
      fail(CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    }
    if (module->program->target > settings.capability) fail(CUDA_ERROR_INVALID_PTX);
    for (const ptx::Kernel& kernel : module->program->kernels) add(kernel.name, &kernel);
  }
  ++counters.modules_loaded;
  return modules.add(module);
}

void checkLimits(const Function& function, const ptx::Launch& launch) {
  constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;
  const auto& [grid, block, sharedBytes, parameters] = launch;
  if (!ptx::volume(grid) || grid[0] > INT32_MAX || grid[1] > 65535 || grid[2] > 65535) {
    violate(kInvalid, "no grid can be %u by %u by %u", grid[0], grid[1], grid[2]);
  }
  const ptx::Kernel* kernel = function.kernel;
  const uint64_t threads = ptx::volume(block);
  if (!threads || threads > 1024 || block[2] > 64 ||
      (kernel && (threads > kernel->maxThreads ||
                  (kernel->requiredBlock[0] && block != kernel->requiredBlock)))) {
    violate(kInvalid, "this kernel's block cannot be %u by %u by %u", block[0], block[1], block[2]);
  }
  require(sharedBytes <= function.dynamicSharedLimit, kInvalid, "too much dynamic shared memory");
}

std::vector<char> parameterBytes(const CUDA_KERNEL_NODE_PARAMS& described,
                                 const ptx::Variables& parameters) {
  constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;
  require(!described.kernelParams || !described.extra, kInvalid, "parameters are given twice");
  std::vector<char> bytes(parameters.bytes);
  if (described.kernelParams) {
    void** next = described.kernelParams;
    for (const ptx::Variable& parameter : parameters.list) {
      std::memcpy(&bytes[parameter.offset], *next++, parameter.bytes);
    }
    return bytes;
  }
  const char* buffer = nullptr;
  size_t size = 0;
  for (void** item = described.extra; item && *item != CU_LAUNCH_PARAM_END; item += 2) {
    if (*item == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(item[1]);
    if (*item == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const size_t*>(item[1]);
  }
  if (size != bytes.size() || (size && !buffer)) {
    violate(kInvalid, "the kernel takes %zu bytes of parameters, not %zu", bytes.size(), size);
  }
  return {buffer, buffer + size};
}

}  // namespace

Node kernelNode(const CUDA_KERNEL_NODE_PARAMS& described, const Context& context) {
  const Function& function = functions[described.func];
  require(function.module.lock()->context == &context, CUDA_ERROR_INVALID_HANDLE,
          "the function was loaded in another context");
  const auto call = std::make_shared<KernelCall>(KernelCall{
      described,
      {{described.gridDimX, described.gridDimY, described.gridDimZ},
       {described.blockDimX, described.blockDimY, described.blockDimZ},
       described.sharedMemBytes},
  });
  checkLimits(function, call->launch);
  if (function.kernel) {
    call->launch.parameters = parameterBytes(described, function.kernel->parameters);
    for (const ptx::Variable& parameter : function.kernel->parameters.list) {
      call->parameters.push_back(&call->launch.parameters[parameter.offset]);
    }
  } else {
    require(settings.run_cubins, CUDA_ERROR_NOT_SUPPORTED, "only PTX can be executed, not cubins");
  }
  call->described.kernelParams = call->parameters.data();
  call->described.extra = nullptr;
  const auto run = [function, call] {
    const std::shared_ptr<Module> module = function.module.lock();
    require(module != nullptr, CUDA_ERROR_LAUNCH_FAILED,
            "a module was unloaded before its kernel had run");
    ++counters.kernels_run;
    if (!function.kernel) return;
    ptx::execute(*module->program, *function.kernel, call->launch, module->context->device());
  };
  return {CU_GRAPH_NODE_TYPE_KERNEL, run, call};
}

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driverCall([&] { out(module) = load(image); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  char* log = nullptr;
  size_t logBytes = 0;
  for (unsigned index = 0; index < count; ++index) {
    if (options[index] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[index]);
    if (options[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
      logBytes = reinterpret_cast<uintptr_t>(values[index]);
    }
  }
  return driverCall([&] {
    try {
      out(module) = load(image);
    } catch (const Failure& failure) {
      if (log) std::snprintf(log, logBytes, "%s", failure.violation.c_str());
      throw;
    }
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return driverCall([&] {
    forbidUnsafeCall();
    for (const auto& [name, function] : modules[module].functions) functions.remove(function);
    modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return driverCall([&] {
    const auto found = modules[module].functions.find(name);
    if (found == modules[module].functions.end()) fail(CUDA_ERROR_NOT_FOUND);
    out(function) = found->second;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return driverCall([&] {
    Function& found = functions[function];
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
                value + staticSharedBytes(found.kernel) <= sharedMemoryLimit(),
            CUDA_ERROR_INVALID_VALUE, "the attribute cannot have this value");
    found.dynamicSharedLimit = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                        CUstream stream, void** parameters, void** extra) {
  return driverCall([&] {
    Stream& found = currentStream(stream);
    submit(found, kernelNode({function, gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes,
                              parameters, extra},
                             *found.context));
    ++counters.kernel_launches;
  });
}

}  // extern "C"
}  // namespace emulator
