// Prints this machine's peak rate of float32 operations and its rate of reading memory, per second,
// on as many threads as its argument says.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#if defined(__AVX512F__)
enum { kVectorBytes = 64 };
#elif defined(__AVX__)
enum { kVectorBytes = 32 };
#else
enum { kVectorBytes = 16 };
#endif
typedef float Vector __attribute__((vector_size(kVectorBytes)));

// Twelve sums cover the latency of two multiply-add units.
enum { kSums = 12, kSteps = 20 << 20, kStreams = 4, kRounds = 7, kMostThreads = 1024 };
static const size_t kBytes = (size_t)1 << 30;

typedef struct {
  const Vector* memory;
  size_t vectors;
  Vector result;
} Share;

static void* multiplyAdd(void* argument) {
  Share* share = argument;
  const Vector factor = share->memory[0];
  Vector sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = share->memory[i];
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < kSums; ++i) share->result += sums[i];
  return NULL;
}

static void* readAll(void* argument) {
  Share* share = argument;
  const size_t length = share->vectors / kStreams;
  Vector sums[kStreams] = {{0}};
  for (size_t at = 0; at < length; ++at) {
#pragma GCC unroll 4
    for (int i = 0; i < kStreams; ++i) sums[i] += share->memory[(i * length) + at];
  }
  for (int i = 0; i < kStreams; ++i) share->result += sums[i];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (1e-9 * (double)time.tv_nsec);
}

static double bestSeconds(void* (*work)(void*), Share* shares, int threads) {
  static pthread_t handles[kMostThreads];
  double best = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    const double start = now();
    for (int t = 0; t < threads; ++t) pthread_create(&handles[t], NULL, work, &shares[t]);
    for (int t = 0; t < threads; ++t) pthread_join(handles[t], NULL);
    const double seconds = now() - start;
    if (seconds < best) best = seconds;
  }
  return best;
}

int main(int argc, char** argv) {
  static Share shares[kMostThreads];
  const int threads = argc > 1 ? atoi(argv[1]) : 1;
  Vector* memory = aligned_alloc((size_t)2 << 20, kBytes);
  if (memory == NULL || threads < 1 || threads > kMostThreads) return 1;
  madvise(memory, kBytes, MADV_HUGEPAGE);
  memset(memory, 0x3e, kBytes);
  const size_t vectors = kBytes / sizeof(Vector) / threads;
  for (int t = 0; t < threads; ++t) shares[t] = (Share){memory + (t * vectors), vectors, {0}};

  const double operations = 2.0 * kSums * kSteps * sizeof(Vector) / sizeof(float) * threads;
  printf("%g ", operations / bestSeconds(multiplyAdd, shares, threads));
  printf("%g\n", (double)kBytes / bestSeconds(readAll, shares, threads));
  free(memory);
  return 0;
}
