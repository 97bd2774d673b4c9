// What tests can ask of the emulated driver, beyond NVIDIA's interfaces.
//
// Settings, with their defaults. They can also be given as EMULATED_CUDA="devices=1,seed=7".
//   capability        130    Such as 80, for sm_80.
//   driver_version    13000  As cuDriverGetVersion gives it.
//   devices           2      With 0, cuInit finds no device.
//   init_error        0      What cuInit returns, if not 0.
//   multiprocessors   4
//   memory_limit      16 GiB Bytes on each device.
//   fail_allocation   0      The Nth allocation from now fails, of device or of pinned memory.
//   cublaslt_declines 0      With 1, the heuristic finds nothing; with 2, no handle can be made.
//   cudnn_declines    0      Likewise; with 3, only the fused convolution is refused.
//   lossy_relus       1      How many of cuDNN's three exact algorithms spoil NaN or infinity.
//                            Unless it is 0, cuBLASLt's ReLU loses NaN too.
//   fastest_algorithm 0      Of a library's exact ones. The others take twice as long.
//   faulty_algorithm  -1     The one that writes nothing.
//   library_microseconds 1000 How long it takes. An instruction takes a nanosecond.
//   library_patch     0      Is added to the versions of cuBLASLt and cuDNN.
//   cufft_declines    0      With 1, no sizes can be planned; with 2, no plan can be created.
//   seed              1      Of the order of blocks and warps. With 0, they run in order.
//   metering          0      With 1, what each launch costs is counted, and kept for the taking.
//   sampled_blocks    0      If not 0, a launch runs only so many blocks, the libraries do nothing,
//                            and new memory holds zeros. Results then mean nothing.
//   polls             3      A query of a stream or event does the work the Nth time.
//   free_waits        1      Whether freeing memory waits for the device, as it does on hardware.
//   run_cubins        0      With 1, a launch from a cubin does nothing, in place of failing.
//   rejects_images    0      With 1, no cubin can be loaded; with 2, no PTX; with 3, neither.
//   quiet             0      With 1, nothing is written to stderr.
//
// Counters of what is alive:
//   live_allocations live_bytes live_host_allocations live_modules live_streams live_events
//   live_graphs live_graph_execs live_handles live_descriptors live_contexts pending_work
// last_algorithm is the position of the one that a library ran last.
// Counters that only grow:
//   allocations host_allocations modules_loaded cubins_loaded synchronizations copies memsets
//   kernel_launches (calls of cuLaunchKernel, captured or not) kernels_run captures
//   graph_instantiations graph_updates graph_launches matmuls convolutions heuristic_queries
//   attentions compilations (by cuDNN) library_nanoseconds
//   transforms transform_plans instructions (each for a warp)
//   violations (of any rule; each is described on stderr)
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// These two abort on a name that is not above.
void emulated_cuda_set(const char* name, int64_t value);
int64_t emulated_cuda_get(const char* name);

/// Restores the settings that the process started with, and clears sticky errors.
void emulated_cuda_reset(void);

/// Describes the latest violation. Valid until this thread calls it again.
const char* emulated_cuda_last_violation(void);

/// A line of JSON for each launch and library call that was metered since the last time. `Launch`
/// in emulated.py describes the fields. Valid until this thread calls it again.
const char* emulated_cuda_take_launches(void);

/// Does the work that waits on every stream, uncounted. Returns any device's sticky error.
int emulated_cuda_drain(void);

/// These need no context, run no stream, and are not counted, nor made to fail. The last three
/// return a CUresult.
uint64_t emulated_cuda_allocate(int device, size_t bytes);
int emulated_cuda_free(uint64_t address);
int emulated_cuda_read(void* to, uint64_t from, size_t bytes);
int emulated_cuda_write(uint64_t to, const void* from, size_t bytes);

#ifdef __cplusplus
}
#endif
