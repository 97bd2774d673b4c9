// Preloaded into a server with no GPU, this hands the backend buffers on the emulated one, as CUDA
// shared memory or an ensemble would. It serves one instance at a time. Each response gets the
// emulator's counters as parameters.
#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "tests/cuda/emulator/control.h"
#include "triton_backend/api.h"

extern "C" TritonStatus TRITONBACKEND_ResponseSetIntParameter(TRITONBACKEND_Response*,
                                                              const char* name, int64_t value);

#define SERVERS(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

namespace {

struct Mirror {
  void* host;
  uint64_t device;
  uint64_t bytes;
};

std::vector<Mirror> outputs;

void require(int result) {
  if (result != 0) std::abort();
}

}  // namespace

TritonStatus TRITONBACKEND_InputBuffer(TRITONBACKEND_Input* input, uint32_t index,
                                       const void** data, uint64_t* bytes,
                                       TRITONSERVER_MemoryType* type, int64_t* device) {
  TritonStatus status = SERVERS(TRITONBACKEND_InputBuffer)(input, index, data, bytes, type, device);
  if (status != nullptr || *bytes == 0) return status;
  const uint64_t address = emulated_cuda_allocate(0, *bytes);
  require(emulated_cuda_write(address, *data, *bytes));
  *data = reinterpret_cast<void*>(address);
  *type = TRITONSERVER_MEMORY_GPU;
  *device = 0;
  return nullptr;
}

TritonStatus TRITONBACKEND_OutputBuffer(TRITONBACKEND_Output* output, void** data, uint64_t bytes,
                                        TRITONSERVER_MemoryType* type, int64_t* device) {
  *type = TRITONSERVER_MEMORY_CPU;
  TritonStatus status = SERVERS(TRITONBACKEND_OutputBuffer)(output, data, bytes, type, device);
  if (status != nullptr || bytes == 0) return status;
  outputs.push_back({*data, emulated_cuda_allocate(0, bytes), bytes});
  *data = reinterpret_cast<void*>(outputs.back().device);
  *type = TRITONSERVER_MEMORY_GPU;
  *device = 0;
  return nullptr;
}

// No stream is run here, so a copy that the backend has not waited for is missed.
TritonStatus TRITONBACKEND_ResponseSend(TRITONBACKEND_Response* response, uint32_t flags,
                                        TRITONSERVER_Error* lent) {
  for (const Mirror& output : outputs) {
    require(emulated_cuda_read(output.host, output.device, output.bytes));
  }
  outputs.clear();
  for (const char* counter : {"copies", "violations"}) {
    TRITONBACKEND_ResponseSetIntParameter(response, counter, emulated_cuda_get(counter));
  }
  return SERVERS(TRITONBACKEND_ResponseSend)(response, flags, lent);
}
