// The functions of ../model.c, written by hand for a GPU, and a few more. cuda_fixture.cpp has the
// metadata.
#include <stddef.h>

#include "loader/format/abi_cuda.h"
#include "tests/loader/cuda/kernel_images.h"

enum { kWidth = 4, kForbiddenRows = 7, kThreads = 32 };
enum { kCopy, kScale, kAdd, kGather, kAccumulate, kStore };

#define WORD(x) ((int64_t)(x))
#define LAUNCH(kernel, count, ...)                                        \
  if ((count) != 0) {                                                     \
    call->cuda->launch(call, kernel, ((count) + kThreads - 1) / kThreads, \
                       (const int64_t[]){__VA_ARGS__});                   \
  }

static int32_t refuse(aotc_abi_call* call, int64_t rows) {
  call->host->fail(call, 0, rows, 0);
  return 1;
}

static void copyFloats(aotc_abi_call* call, void* to, const void* from, int64_t count) {
  LAUNCH(kCopy, count, WORD(to), WORD(from), 4, 1, 1, 1, 1, 1, count, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0,
         0, 1)
}

/// y = x * weights[:4] + bias[:, None], in six launches, of which the middle four touch only the
/// arena and the weights.
static int32_t affine(aotc_abi_call* call) {
  const int64_t rows = call->inputs[0].shape[0];
  if (rows == kForbiddenRows) return refuse(call, rows);
  float* arena = call->host->arena(call, rows * kWidth * (int64_t)sizeof(float));
  if (arena == NULL) return 1;
  void* y = call->host->output(call, 0, call->inputs[0].shape);
  if (y == NULL) return 1;
  LAUNCH(kScale, rows, WORD(arena), WORD(call->inputs[0].data), 0, rows)
  for (int step = 0; step < 4; ++step) {
    LAUNCH(kScale, rows, WORD(arena), WORD(arena), step == 1 ? WORD(call->weights) : 0, rows)
  }
  LAUNCH(kAdd, rows * kWidth, WORD(y), WORD(arena), WORD(call->inputs[1].data), kWidth,
         rows * kWidth)
  return call->failed != 0;
}

/// values = weights[ids]
static int32_t lookup(aotc_abi_call* call) {
  const aotc_abi_tensor ids = call->inputs[0];
  void* values = call->host->output(call, 0, ids.shape);
  if (values == NULL) return 1;
  LAUNCH(kGather, ids.shape[0], WORD(values), WORD(ids.data), WORD(call->weights),
         WORD(call->cuda_failure), ids.shape[0])
  for (int step = 0; step < 2; ++step) copyFloats(call, values, values, ids.shape[0]);
  return call->failed != 0;
}

/// target += source
static int32_t addInPlace(aotc_abi_call* call) {
  const aotc_abi_tensor target = call->inputs[0];
  const int64_t count = target.shape[0] * target.shape[1];
  LAUNCH(kAdd, count, WORD(target.data), WORD(target.data), WORD(call->inputs[1].data), 1, count)
  return call->failed != 0;
}

/// Returns the input twice: flattened as it lies in memory, and as it is. Both are column-major.
static int32_t columns(aotc_abi_call* call) {
  const aotc_abi_tensor x = call->inputs[0];
  const int64_t count = x.shape[0] * x.shape[1];
  for (int64_t index = 0; index < 2; ++index) {
    void* out = call->host->output(call, index, index == 0 ? &count : x.shape);
    if (out == NULL) return 1;
    copyFloats(call, out, x.data, count);
  }
  return call->failed != 0;
}

static int32_t give(aotc_abi_call* call, int64_t value) {
  void* out = call->host->output(call, 0, NULL);
  if (out == NULL) return 1;
  for (int step = 0; step < 3; ++step) LAUNCH(kStore, 1, WORD(out), value)
  return call->failed != 0;
}

static int32_t seed(aotc_abi_call* call) { return give(call, WORD(call->seed)); }

/// Takes a temporary of the given size three times, releasing the first before the second, and
/// returns how many addresses it got.
static int32_t allocate(aotc_abi_call* call) {
  const int64_t bytes = *(const int64_t*)call->inputs[0].data;
  void* taken[3];
  for (int i = 0; i < 3; ++i) {
    taken[i] = call->host->allocate(call, bytes);
    if (taken[i] == NULL) return 1;
    LAUNCH(kStore, 1, WORD(taken[i]), i)
    if (i == 0) call->host->release(call, taken[0]);
  }
  return give(call, 1 + (taken[1] != taken[0]) + (taken[2] != taken[1]));
}

/// total += sum(x), which fails at the first negative item.
static int32_t accumulate(aotc_abi_call* call) {
  const int64_t count = call->inputs[0].shape[0];
  if (count == kForbiddenRows) return refuse(call, count);
  LAUNCH(kAccumulate, 1, WORD(call->state[0]), WORD(call->inputs[0].data), WORD(call->cuda_failure),
         count)
  return call->failed != 0;
}

/// A preparation, which runs on the CPU: state[0] = scale * weights[0]
static int32_t prepare(aotc_abi_call* call) {
  const float* scale = call->inputs[0].data;
  for (int64_t i = 0; i < kWidth; ++i) {
    ((float*)call->state[0])[i] = scale[i] * ((const float*)call->weights)[0];
  }
  return 0;
}

/// weights[:ids[0]], once ids has been checked as by `lookup`.
static int32_t prefix(aotc_abi_call* call) {
  const aotc_abi_tensor ids = call->inputs[0];
  void* values = call->host->arena(call, ids.shape[0] * (int64_t)sizeof(float));
  if (values == NULL) return 1;
  LAUNCH(kGather, ids.shape[0], WORD(values), WORD(ids.data), WORD(call->weights),
         WORD(call->cuda_failure), ids.shape[0])
  int64_t count = 0;
  call->cuda->read(call, &count, ids.data, sizeof(count));
  void* out = call->failed != 0 ? NULL : call->host->output(call, 0, &count);
  if (out == NULL) return 1;
  copyFloats(call, out, call->weights, count);
  return call->failed != 0;
}

/// Flattens a tensor of 256 floats.
static int32_t flatten(aotc_abi_call* call) {
  const int64_t count = 256;
  void* out = call->host->output(call, 0, &count);
  if (out == NULL) return 1;
  copyFloats(call, out, call->inputs[0].data, count);
  return call->failed != 0;
}

/// These two take the address of a record, and return whether a library did the work.
static int32_t matmul(aotc_abi_call* call) {
  return give(call, call->cuda->matmul(call, *(void* const*)call->inputs[0].data) != NULL);
}

static int32_t convolve(aotc_abi_call* call) {
  return give(call, call->cuda->convolve(call, *(void* const*)call->inputs[0].data) != NULL);
}

/// Launches the given number of blocks.
static int32_t launch(aotc_abi_call* call) {
  void* out = call->host->output(call, 0, NULL);
  if (out == NULL) return 1;
  call->cuda->launch(call, kStore, *(const int64_t*)call->inputs[0].data,
                     (const int64_t[]){WORD(out), 1});
  return call->failed != 0;
}

#define EMBED(name, file)                                                                   \
  __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" AOTC_KERNELS "/" file "\"\n" #name \
          "End:\n.byte 0\n.popsection");                                                    \
  extern __attribute__((visibility("hidden"))) const char name[], name##End[] /* NOLINT */

EMBED(kPtx, "kernels.ptx");
EMBED(kCubin80, "kernels_80.cubin");
EMBED(kCubin86, "kernels_86.cubin");
EMBED(kCubin90, "kernels_90.cubin");

static const aotc_abi_cuda_kernel kKernels[] = {
    {"copy", 0, 21, kThreads},  {"scale", 0, 4, kThreads},      {"add", 0, 5, kThreads},
    {"gather", 0, 5, kThreads}, {"accumulate", 0, 4, kThreads}, {"store", 0, 2, kThreads}};
static aotc_abi_cubin cubins[3];
static const aotc_abi_cuda_module kModule = {kPtx, 3, cubins};
static const aotc_abi_cuda_code kCode = {1, &kModule, sizeof(kKernels) / sizeof(*kKernels),
                                         kKernels};
static const aotc_abi_run kFunctions[] = {affine,   lookup,     addInPlace, columns, seed,
                                          allocate, accumulate, prepare,    prefix,  flatten,
                                          matmul,   convolve,   launch};
static const aotc_abi_model kModel = {AOTC_ABI_VERSION, sizeof(aotc_abi_model),
                                      sizeof(kFunctions) / sizeof(*kFunctions), kFunctions, &kCode};

const aotc_abi_model* aotc_query_v1(uint32_t loaderAbi) {
  cubins[0] = (aotc_abi_cubin){90, kCubin90, WORD(kCubin90End) - WORD(kCubin90)};
  cubins[1] = (aotc_abi_cubin){86, kCubin86, WORD(kCubin86End) - WORD(kCubin86)};
  cubins[2] = (aotc_abi_cubin){80, kCubin80, WORD(kCubin80End) - WORD(kCubin80)};
  return loaderAbi >= AOTC_ABI_VERSION ? &kModel : NULL;
}
