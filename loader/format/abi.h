// The contract between a compiled model's code and the loader that runs it.
//
// Treat this file as a schema: fields are only ever appended, and generated code reaches them by
// the offsets that this header gives. The code has no writable globals and no undefined symbols;
// everything that it needs arrives in an `aotc_abi_call`.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): also a C header.

#define AOTC_ABI_VERSION 1
#define AOTC_ABI_QUERY_SYMBOL "aotc_query_v1"

/// Every pointer from `arena`, `output`, `allocate` and `thread_scratch`, and `weights`, is aligned
/// to this.
#define AOTC_ABI_ALIGNMENT 64

// NOLINTBEGIN(modernize-use-using)
typedef struct aotc_abi_call aotc_abi_call;
// In abi_cuda.h.
typedef struct aotc_abi_cuda_code aotc_abi_cuda_code;
typedef struct aotc_abi_cuda_failure aotc_abi_cuda_failure;
typedef struct aotc_abi_cuda_host aotc_abi_cuda_host;

/// Does the items [begin, end) of a parallel loop.
typedef void (*aotc_abi_task)(const void* closure, int64_t begin, int64_t end);

/// Services that the loader gives to the code. Those that return memory return NULL when there is
/// none, having recorded the error; the code then returns at once.
typedef struct aotc_abi_host {
  uint64_t struct_bytes;
  /// Covers [0, count) with calls to `task`, each item once, and returns when all are done.
  /// Neighbouring items share data, so a thread does best with a contiguous run. A task uses up
  /// to 256 KiB of stack, and never starts a loop of its own.
  void (*parallel_for)(aotc_abi_call* call, aotc_abi_task task, const void* closure, int64_t count);
  /// The call's scratch memory, uninitialised. Asked for at most once.
  void* (*arena)(aotc_abi_call* call, int64_t bytes);
  /// Memory for an output, asked for once for each. Its rank, dtype and order of dimensions are
  /// in the metadata. An empty tensor gets a pointer too.
  void* (*output)(aotc_abi_call* call, int64_t index, const int64_t* shape);
  /// Scratch memory whose size depends on data. What is not released is freed after the call.
  void* (*allocate)(aotc_abi_call* call, int64_t bytes);
  void (*release)(aotc_abi_call* call, void* memory);
  /// Reports that the entry's check number `site` failed, with the two numbers that its message
  /// quotes, and sets `failed`. Any thread may call it; the first report is kept.
  void (*fail)(aotc_abi_call* call, int64_t site, int64_t first, int64_t second);
  /// Says that the code is done with an input, its shape included, so that a donated one can be
  /// freed. Optional, and at most once for each input, after every guard.
  void (*done_with_input)(aotc_abi_call* call, int64_t index);
  /// For a host that follows the launches; otherwise both are NULL, or lie beyond `struct_bytes`.
  /// They enclose each run of a kernel. `launch` is a position among the entry's launches,
  /// and the next two numbers estimate the work. `result` is the tensor written, and `sizes` has
  /// those of its sizes that the metadata does not fix.
  void (*begin_launch)(aotc_abi_call* call, int64_t launch, int64_t operations, int64_t bytes);
  void (*end_launch)(aotc_abi_call* call, const void* result, const int64_t* sizes);
  /// Makes the metadata's foreign call `index`, and returns NULL if that fails. `words` holds its
  /// arguments and then its results: one for a number, two for a complex one, and for a tensor its
  /// address, its sizes and its strides. The host fills in the results' numbers and addresses, and
  /// the sizes that are -1. Such an address may be aligned to no more than an input's.
  const void* (*call_operator)(aotc_abi_call* call, int64_t index, int64_t* words);
  /// As `release`, for a tensor from `call_operator` that is not an output.
  void (*release_result)(aotc_abi_call* call, void* memory);
  /// For a task on the CPU, in an artifact that lists the feature "thread-scratch": uninitialised
  /// memory that no other thread uses, until the task returns or asks again.
  void* (*thread_scratch)(aotc_abi_call* call, int64_t bytes);
} aotc_abi_host;

/// A dense tensor, aligned to its element, whose dimensions lie in the order that the metadata
/// gives. An integer, float or bool argument is a tensor of rank 0.
typedef struct aotc_abi_tensor {
  void* data;
  const int64_t* shape;
} aotc_abi_tensor;

struct aotc_abi_call {
  const aotc_abi_host* host;
  const aotc_abi_tensor* inputs;
  /// The prepared weights, as one block.
  const void* weights;
  /// One pointer for each state tensor of the metadata.
  void* const* state;
  /// Zero at the start. The code reads it between kernels, and stops when it is set.
  int64_t failed;
  /// Keys the call's random numbers.
  uint64_t seed;
  /// Both are NULL on the CPU.
  const aotc_abi_cuda_host* cuda;
  aotc_abi_cuda_failure* cuda_failure;
  /// On the CPU, for an artifact that lists the feature "cpu-features": the bits of targets.h that
  /// the code may use.
  uint64_t cpu_features;
  /// For an artifact that lists the feature "blocks": the number that its state was made for.
  int64_t blocks;
};

/// Returns 0, or 1 after a failure that a host service has recorded.
typedef int32_t (*aotc_abi_run)(aotc_abi_call* call);

typedef struct aotc_abi_model {
  uint32_t abi_version;
  uint32_t struct_bytes;
  uint64_t function_count;
  /// The variants of all entry points. The metadata refers to them by position.
  const aotc_abi_run* functions;
  /// NULL on the CPU.
  const aotc_abi_cuda_code* cuda;
} aotc_abi_model;

/// The type of the one exported symbol, which runs on any CPU of the family. It returns NULL if the
/// model needs an ABI above `loader_abi`.
typedef const aotc_abi_model* (*aotc_abi_query)(uint32_t loader_abi);
// NOLINTEND(modernize-use-using)
