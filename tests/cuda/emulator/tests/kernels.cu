// Kernels with known results. They are compiled by nvcc, so they share nothing with our generator.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

constexpr unsigned kAll = 0xffffffff;

__device__ long place() { return blockIdx.x * long{blockDim.x} + threadIdx.x; }

__device__ unsigned sharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }

KERNEL add(long* x, long amount) { x[place()] += amount; }

KERNEL copy16(int4* to, const int4* from) { to[place()] = __ldg(from + place()); }

KERNEL coordinates(int* out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] = 1000 * block + thread;
}

KERNEL functions(float* out, const float* in, long count) {
  const float x = in[place()];
  const float results[] = {expf(x),  logf(x),   sinf(x),    cosf(x),  tanhf(x),       erff(x),
                           sqrtf(x), rsqrtf(x), roundf(x),  atanf(x), powf(x, 2.5F),  fmodf(x, 3),
                           1 / x,    log1pf(x), lgammaf(x), cbrtf(x), nearbyintf(x),  expm1f(x)};
  for (int i = 0; i < 18; ++i) out[i * count + place()] = results[i];
}

KERNEL doubleFunctions(double* out, const double* in, long count) {
  const double x = in[place()];
  const double results[] = {exp(x), log(x), tanh(x), erf(x), sqrt(x), rsqrt(x), round(x), 1 / x};
  for (int i = 0; i < 8; ++i) out[i * count + place()] = results[i];
}

/// Each thread loops its own number of times, and keeps a table in local memory.
KERNEL collatz(long* out) {
  long steps[16] = {};
  for (long n = place() + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) ++steps[n % 16];
  out[place()] = steps[place() % 16];
}

KERNEL sumRows(float* out, const float* in, long columns) {
  __shared__ float partial[32];
  float sum = 0;
  for (long i = threadIdx.x; i < columns; i += blockDim.x) sum += in[blockIdx.x * columns + i];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(kAll, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : 0;
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(kAll, sum, step);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

KERNEL shuffles(int* out) {
  const int lane = threadIdx.x;
  out[lane] = __shfl_up_sync(kAll, lane, 3, 8);
  out[32 + lane] = __shfl_down_sync(kAll, lane, 3, 16);
  out[64 + lane] = __shfl_sync(kAll, lane, 6, 4);
  out[96 + lane] = __ballot_sync(kAll, lane % 3 == 0);
  out[128 + lane] = __any_sync(kAll, lane == 5) + 2 * __all_sync(kAll, lane != 5);
  out[160 + lane] = __reduce_add_sync(lane < 16 ? 0xffff : 0xffff0000, lane);
}

/// Threads from `count` on leave before the barrier.
KERNEL reverse(int* out, long count, long synchronizes) {
  extern __shared__ int values[];
  if (threadIdx.x >= count) return;
  values[threadIdx.x] = threadIdx.x;
  if (synchronizes) __syncthreads();
  out[threadIdx.x] = values[count - 1 - threadIdx.x];
}

KERNEL atomics(long* integers, float* single, double* twice, __half* half, __nv_bfloat16* brain) {
  atomicAdd(reinterpret_cast<unsigned long long*>(integers), place());
  atomicMin(reinterpret_cast<long long*>(integers + 1), 50 - place());
  atomicMax(reinterpret_cast<int*>(integers + 2), place());
  atomicInc(reinterpret_cast<unsigned*>(integers + 3), 99);
  atomicAdd(single, 0.5F);
  atomicAdd(twice, 0.25);
  atomicAdd(half + 1, __float2half(1));
  // A loop around compare-and-swap, on this architecture.
  atomicAdd(brain + 1, __float2bfloat16(1));
}

KERNEL countWithoutAtomics(volatile int* count) {
  if (threadIdx.x % 32 == 0) *count = *count + 1;
}

KERNEL lastWriter(int* out) { *out = place(); }

KERNEL readShared(float* out, long index) {
  __shared__ volatile float first[4], second[4];
  second[threadIdx.x] = 1;
  *out = first[index];
}

KERNEL splitBarrier(int* out, long threshold) {
  if (threadIdx.x < threshold) {
    asm volatile("bar.sync 0; // first");
    out[0] = 1;
  } else {
    out[1] = 1;
    asm volatile("bar.sync 0; // second");
  }
}

KERNEL shuffleAmong(float* out, long lanes, long mask) {
  if (threadIdx.x < lanes) out[threadIdx.x] = __shfl_down_sync(mask, 1.F, 1);
}

KERNEL copyAsync(int4* out, const int4* in, long bytes) {
  __shared__ int4 stages[2];
  for (int stage = 0; stage < 2; ++stage) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;\n cp.async.commit_group;"
                 :
                 : "r"(sharedAddress(stages + stage)), "l"(__cvta_generic_to_global(in + stage)),
                   "r"(static_cast<int>(bytes))
                 : "memory");
  }
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  out[0] = stages[0], out[1] = stages[1];
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[2] = stages[1];
}

template <bool kBrain>
__device__ void mma(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#define MMA(type)                                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if (kBrain) MMA("bf16"); else MMA("f16");
}

/// Element `i` of this lane's accumulator, by the formula in the PTX manual.
__device__ float& accumulator(float* c, int i) {
  const int group = threadIdx.x >> 2, member = threadIdx.x % 4;
  return c[(i < 2 ? group : group + 8) * 8 + member * 2 + (i & 1)];
}

/// c[16, 8] += a[16, 16] b[16, 8], with every fragment filled by the manual's formulas.
KERNEL multiplyByFormula(float* c, const unsigned short* a, const unsigned short* b, long brain) {
  const int group = threadIdx.x >> 2, member = threadIdx.x % 4;
  unsigned lhs[4] = {}, rhs[2] = {};
  float sums[4];
  for (int i = 0; i < 8; ++i) {
    const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
    lhs[i / 2] |= a[row * 16 + member * 2 + (i & 1) + (i >= 4 ? 8 : 0)] << (i % 2 * 16);
  }
  for (int i = 0; i < 4; ++i) {
    rhs[i / 2] |= b[(member * 2 + (i & 1) + (i >= 2 ? 8 : 0)) * 8 + group] << (i % 2 * 16);
    sums[i] = accumulator(c, i);
  }
  brain ? mma<true>(sums, lhs, rhs) : mma<false>(sums, lhs, rhs);
  for (int i = 0; i < 4; ++i) accumulator(c, i) = sums[i];
}

/// The same, with fragments loaded as a matmul loads them from row-major tiles.
KERNEL multiplyByLoading(float* c, const int4* a, const int4* b, long brain) {
  __shared__ int4 left[16][2], right[16];
  const int lane = threadIdx.x;
  left[lane / 2][lane % 2] = a[lane];
  if (lane < 16) right[lane] = b[lane];
  __syncwarp();
  unsigned lhs[4], rhs[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(lhs[0]), "=r"(lhs[1]), "=r"(lhs[2]), "=r"(lhs[3])
               : "r"(sharedAddress(&left[lane % 16][lane / 16]))
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(rhs[0]), "=r"(rhs[1])
               : "r"(sharedAddress(&right[lane % 16]))
               : "memory");
  float sums[4];
  for (int i = 0; i < 4; ++i) sums[i] = accumulator(c, i);
  brain ? mma<true>(sums, lhs, rhs) : mma<false>(sums, lhs, rhs);
  for (int i = 0; i < 4; ++i) accumulator(c, i) = sums[i];
}

/// c[16, 8] += a[16, 8] b[8, 8].
KERNEL multiplyTf32(float* c, const unsigned* a, const unsigned* b) {
  const int group = threadIdx.x >> 2, member = threadIdx.x % 4;
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(accumulator(c, 0)), "+f"(accumulator(c, 1)), "+f"(accumulator(c, 2)),
        "+f"(accumulator(c, 3))
      : "r"(a[group * 8 + member]), "r"(a[(group + 8) * 8 + member]),
        "r"(a[group * 8 + member + 4]), "r"(a[(group + 8) * 8 + member + 4]),
        "r"(b[member * 8 + group]), "r"(b[(member + 4) * 8 + group]));
}

/// Thread `i` of the grid, if it is among the first `count`, copies `parts` neighbouring words.
KERNEL copySpaced(int* to, const int* from, long count, long spacing, long parts) {
  const long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
#pragma unroll 1
  for (long part = 0; part < parts; ++part) to[i * spacing + part] = from[i * spacing + part];
}

/// Each thread writes its own place in shared memory, and then reads with a spacing.
template <class T>
__device__ void readSpaced(T* out, long spacing) {
  __shared__ T table[1024];
  table[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = table[threadIdx.x * spacing];
}
KERNEL readSpacedWords(int* out, long spacing) { readSpaced(out, spacing); }
KERNEL readSpacedVectors(int4* out, long spacing) { readSpaced(out, spacing); }
