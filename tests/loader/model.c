// A model written by hand against the ABI, so that the loader's tests need no compiler.
// fixture.cpp has its metadata.
#include <stddef.h>

#include "loader/format/abi.h"

enum { kWidth = 4, kTableSize = 8, kForbiddenRows = 7 };
enum { kGuardSite, kCheckSite };

typedef struct {
  aotc_abi_call* call;
  const void* in;
  void* out;
} Loop;

static int32_t fail(aotc_abi_call* call, int64_t site, int64_t first, int64_t second) {
  call->host->fail(call, site, first, second);
  return 1;
}

static void scaleRows(const void* closure, int64_t begin, int64_t end) {
  const Loop* loop = closure;
  const float* weights = loop->call->weights;
  for (int64_t i = begin * kWidth; i < end * kWidth; ++i) {
    ((float*)loop->out)[i] = ((const float*)loop->in)[i] * weights[i % kWidth];
  }
}

static void addBias(const void* closure, int64_t begin, int64_t end) {
  const Loop* loop = closure;
  const float* bias = loop->call->inputs[1].data;
  for (int64_t i = begin * kWidth; i < end * kWidth; ++i) {
    ((float*)loop->out)[i] = ((const float*)loop->in)[i] + bias[i / kWidth];
  }
}

/// y = x * weights[:4] + bias[:, None]
static int32_t affine(aotc_abi_call* call) {
  const int64_t rows = call->inputs[0].shape[0];
  if (rows == kForbiddenRows) return fail(call, kGuardSite, rows, 0);
  void* scaled = call->host->arena(call, rows * kWidth * (int64_t)sizeof(float));
  if (scaled == NULL) return 1;
  void* y = call->host->output(call, 0, call->inputs[0].shape);
  if (y == NULL) return 1;
  call->host->parallel_for(call, scaleRows, &(Loop){call, call->inputs[0].data, scaled}, rows);
  call->host->done_with_input(call, 0);
  call->host->parallel_for(call, addBias, &(Loop){call, scaled, y}, rows);
  return 0;
}

static void gather(const void* closure, int64_t begin, int64_t end) {
  const Loop* loop = closure;
  for (int64_t i = begin; i < end; ++i) {
    const int64_t id = ((const int64_t*)loop->in)[i];
    if (id < 0 || id >= kTableSize) {
      fail(loop->call, kCheckSite, id, kTableSize);
      return;
    }
    ((float*)loop->out)[i] = ((const float*)loop->call->weights)[id];
  }
}

/// values = weights[ids]
static int32_t lookup(aotc_abi_call* call) {
  const aotc_abi_tensor ids = call->inputs[0];
  void* values = call->host->output(call, 0, ids.shape);
  if (values == NULL) return 1;
  call->host->parallel_for(call, gather, &(Loop){call, ids.data, values}, ids.shape[0]);
  return call->failed != 0;
}

/// target += source
static int32_t addInPlace(aotc_abi_call* call) {
  float* target = call->inputs[0].data;
  const float* source = call->inputs[1].data;
  const int64_t* shape = call->inputs[0].shape;
  for (int64_t i = 0; i < shape[0] * shape[1]; ++i) target[i] += source[i];
  return 0;
}

/// Returns the input twice: flattened as it lies in memory, and as it is. Both are column-major.
static int32_t columns(aotc_abi_call* call) {
  const aotc_abi_tensor x = call->inputs[0];
  const int64_t count = x.shape[0] * x.shape[1];
  for (int64_t index = 0; index < 2; ++index) {
    float* out = call->host->output(call, index, index == 0 ? &count : x.shape);
    if (out == NULL) return 1;
    for (int64_t i = 0; i < count; ++i) out[i] = ((const float*)x.data)[i];
  }
  return 0;
}

static int32_t seed(aotc_abi_call* call) {
  uint64_t* out = call->host->output(call, 0, NULL);
  if (out == NULL) return 1;
  *out = call->seed;
  return 0;
}

/// Takes two temporaries of the given size, releases one, and returns their alignment's remainder.
static int32_t allocate(aotc_abi_call* call) {
  const int64_t bytes = *(const int64_t*)call->inputs[0].data;
  char* first = call->host->allocate(call, bytes);
  if (first == NULL) return 1;
  char* second = call->host->allocate(call, bytes);
  if (second == NULL) return 1;
  const uintptr_t addresses = (uintptr_t)first | (uintptr_t)second;
  call->host->release(call, first);
  for (int64_t i = 0; i < bytes; ++i) second[i] = 1;
  int64_t* out = call->host->output(call, 0, NULL);
  if (out == NULL) return 1;
  *out = (int64_t)(addresses % AOTC_ABI_ALIGNMENT);
  return 0;
}

/// total += sum(x), which fails at the first negative item.
static int32_t accumulate(aotc_abi_call* call) {
  const int64_t count = call->inputs[0].shape[0];
  if (count == kForbiddenRows) return fail(call, kGuardSite, count, 0);
  const float* x = call->inputs[0].data;
  float* total = call->state[0];
  for (int64_t i = 0; i < count; ++i) {
    if (x[i] < 0) return fail(call, kCheckSite, i, count);
    *total += x[i];
  }
  return 0;
}

/// A preparation: state[0] = scale * weights[0], which refuses a negative scale.
static int32_t prepare(aotc_abi_call* call) {
  const float* scale = call->inputs[0].data;
  for (int64_t i = 0; i < kWidth; ++i) {
    if (scale[i] < 0) return fail(call, 0, i, 0);
    ((float*)call->state[0])[i] = scale[i] * ((const float*)call->weights)[0];
  }
  return 0;
}

static const aotc_abi_run kFunctions[] = {affine, lookup,   addInPlace, columns,
                                          seed,   allocate, accumulate, prepare};
static const aotc_abi_model kModel = {AOTC_ABI_VERSION, sizeof(aotc_abi_model),
                                      sizeof(kFunctions) / sizeof(*kFunctions), kFunctions, NULL};

const aotc_abi_model* aotc_query_v1(uint32_t loaderAbi) {
  return loaderAbi >= AOTC_ABI_VERSION ? &kModel : NULL;
}
