// The kernels of model.c. Every parameter takes 8 bytes.
#include "loader/format/abi_cuda.h"

#define KERNEL extern "C" __global__ void

__device__ int64_t place() { return blockIdx.x * int64_t{blockDim.x} + threadIdx.x; }

__device__ void fail(aotc_abi_cuda_failure* failure, int64_t first, int64_t second) {
  if (atomicCAS(reinterpret_cast<unsigned long long*>(&failure->failed), 0, 1) != 0) return;
  failure->site = 1;
  failure->first = first;
  failure->second = second;
}

template <typename T>
__device__ void move(void* to, const void* from, int64_t toOffset, int64_t fromOffset) {
  static_cast<T*>(to)[toOffset] = static_cast<const T*>(from)[fromOffset];
}

#define SIX(name)                                                                      \
  int64_t name##0, int64_t name##1, int64_t name##2, int64_t name##3, int64_t name##4, \
      int64_t name##5

KERNEL copy(void* to, const void* from, int64_t bytes, SIX(n), SIX(t), SIX(f)) {
  const int64_t sizes[] = {n0, n1, n2, n3, n4, n5};
  const int64_t toStrides[] = {t0, t1, t2, t3, t4, t5};
  const int64_t fromStrides[] = {f0, f1, f2, f3, f4, f5};
  for (int64_t i = place(); i < n0 * n1 * n2 * n3 * n4 * n5; i += gridDim.x * blockDim.x) {
    int64_t rest = i, there = 0, here = 0;
#pragma unroll
    for (int d = 5; d >= 0; --d) {
      there += rest % sizes[d] * toStrides[d];
      here += rest % sizes[d] * fromStrides[d];
      rest /= sizes[d];
    }
    if (bytes == 1) move<int8_t>(to, from, there, here);
    if (bytes == 2) move<int16_t>(to, from, there, here);
    if (bytes == 4) move<int32_t>(to, from, there, here);
    if (bytes == 8) move<int64_t>(to, from, there, here);
  }
}

/// A thread takes a row of four, in one access, which needs the alignment that the ABI promises.
KERNEL scale(float4* out, const float4* in, const float4* factors, int64_t rows) {
  if (place() >= rows) return;
  float4 x = in[place()];
  if (factors != nullptr)
    x = {x.x * factors->x, x.y * factors->y, x.z * factors->z, x.w * factors->w};
  out[place()] = x;
}

/// out[i] = left[i] + right[i / width]
KERNEL add(float* out, const float* left, const float* right, int64_t width, int64_t count) {
  if (place() < count) out[place()] = left[place()] + right[place() / width];
}

KERNEL gather(float* out, const int64_t* ids, const float* table, aotc_abi_cuda_failure* failure,
              int64_t count) {
  if (place() >= count) return;
  const int64_t id = ids[place()];
  if (id < 0 || id >= 8) return fail(failure, id, 8);
  out[place()] = table[id];
}

KERNEL accumulate(float* total, const float* x, aotc_abi_cuda_failure* failure, int64_t count) {
  if (place() != 0) return;
  for (int64_t i = 0; i < count; ++i) {
    if (x[i] < 0) return fail(failure, i, count);
    *total += x[i];
  }
}

KERNEL store(int64_t* out, int64_t value) {
  if (place() == 0) *out = value;
}
