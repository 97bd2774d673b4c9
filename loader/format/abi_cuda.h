// What abi.h gains when a model runs on a GPU. The same rules hold: fields are only ever appended.
//
// The model's function still runs on the host. The data of its tensors, its weights, its state and
// all memory from the host's services are then addresses on the device, aligned to at least
// AOTC_ABI_CUDA_ALIGNMENT, which the function never reads itself. Shapes, and inputs that are
// Python scalars, stay on the host.
#pragma once

#include "loader/format/abi.h"

#define AOTC_ABI_CUDA_ALIGNMENT 16
#define AOTC_ABI_COPY_RANK 6
#define AOTC_ABI_CUDA_COUNTERS 256

/// The number of a dtype that the metadata lacks.
#define AOTC_ABI_FLOAT8_E4M3 0x41

#define AOTC_ABI_ACTIVATION_NONE 0
/// In the form with tanh, to the accuracy of half precision.
#define AOTC_ABI_ACTIVATION_GELU 1

// NOLINTBEGIN(modernize-use-using)

/// On the device, and zero when a call starts. The first thread whose check fails sets `failed` and
/// fills in the rest, as for `aotc_abi_host::fail`. Later kernels still run, and stay in bounds.
struct aotc_abi_cuda_failure {
  int64_t failed;
  int64_t site;
  int64_t first;
  int64_t second;
};

typedef struct aotc_abi_cubin {
  /// Such as 80, for sm_80.
  int64_t architecture;
  const void* data;
  int64_t bytes;
} aotc_abi_cubin;

typedef struct aotc_abi_cuda_module {
  /// Ends in a NUL. It is for sm_80 and later, in version 7.0 of PTX.
  const char* ptx;
  int64_t cubin_count;
  const aotc_abi_cubin* cubins;
} aotc_abi_cuda_module;

/// Every parameter takes 8 bytes. Shared memory is static.
typedef struct aotc_abi_cuda_kernel {
  const char* name;
  int64_t module;
  int64_t parameter_count;
  /// In a block, along x.
  int64_t threads;
} aotc_abi_cuda_kernel;

/// The parameters of kernel 0, with which the loader changes a tensor's layout or alignment. Any
/// number of blocks will do. Strides count elements, and unused dimensions have size 1.
typedef struct aotc_abi_cuda_copy {
  void* to;
  const void* from;
  /// 1, 2, 4 or 8.
  int64_t element_bytes;
  int64_t shape[AOTC_ABI_COPY_RANK];
  int64_t to_strides[AOTC_ABI_COPY_RANK];
  int64_t from_strides[AOTC_ABI_COPY_RANK];
} aotc_abi_cuda_copy;

struct aotc_abi_cuda_code {
  int64_t module_count;
  const aotc_abi_cuda_module* modules;
  int64_t kernel_count;
  const aotc_abi_cuda_kernel* kernels;
};

/// What matmul and convolution have in common: result = product + bias + addend. The last three
/// have `result_dtype`, and sums are made in float32, or float64 for that dtype. No size is 0, and
/// pointers may be aligned to no more than their elements.
typedef struct aotc_abi_product {
  /// Of both operands, as the metadata numbers them: float16, bfloat16, float32 or float64.
  int64_t dtype;
  /// The same; or float32, for a matmul of half precision with no bias and no addend.
  int64_t result_dtype;
  /// Whether float32 operands may be rounded to TF32.
  int64_t tf32;
  void* result;
  const void* lhs;
  const void* rhs;
  /// One for each column or channel of the result, or NULL.
  const void* bias;
  /// Laid out as the result, which it does not overlap, or NULL.
  const void* addend;
} aotc_abi_product;

/// [batch, rows, depth] times [batch, depth, columns], into a row-major result. Of an operand's
/// last two strides one is 1, and its first may be 0. Any stride of a dimension of size 1 is
/// arbitrary, and rows may overlap.
typedef struct aotc_abi_matmul {
  aotc_abi_product product;
  int64_t batch, rows, columns, depth;
  int64_t lhs_strides[3];
  int64_t rhs_strides[3];
  /// An AOTC_ABI_ACTIVATION, which comes last of all. NaN stays. Only `extended_matmul` reads it.
  int64_t activation;
} aotc_abi_matmul;

/// A cross-correlation. `lhs` is [batch, image..., inputs], `rhs` [outputs, window..., inputs /
/// groups] and the result [batch, places..., outputs], all row-major. With fewer than three
/// dimensions, the first ones have size, stride and dilation 1, and no padding. `padding` comes
/// before the image; what comes after follows from `places`, and may differ.
typedef struct aotc_abi_convolution {
  aotc_abi_product product;
  /// Whether negative results become 0, last of all. NaN stays.
  int64_t relu;
  int64_t batch, inputs, outputs, groups;
  int64_t image[3], window[3], places[3], stride[3], padding[3], dilation[3];
} aotc_abi_convolution;

/// A batch of discrete Fourier transforms, with no scaling. Both tensors are row-major, with
/// complex numbers as pairs, and do not overlap. The input is only read, and may be aligned to no
/// more than a real number. No size is 0.
typedef struct aotc_abi_fourier {
  /// Of each part, as the metadata numbers them: float32 or float64.
  int64_t dtype;
  /// Whether the input is real, and the result has `length / 2 + 1` numbers along its last
  /// dimension. For an inverse transform it is the other way round, and the input has the symmetry
  /// of a real sequence's transform.
  int64_t is_real;
  /// Whether the exponent is positive.
  int64_t is_inverse;
  void* result;
  const void* input;
  int64_t batch;
  /// How many of `lengths` there are, the outermost first. The others are 0.
  int64_t rank;
  int64_t lengths[3];
} aotc_abi_fourier;

/// softmax(scale * query * key) times `value`, summed in float32. Each tensor is [batch, heads,
/// length, depth], and is dense along the depth. No size is 0.
typedef struct aotc_abi_attention {
  /// Of all four tensors: float16 or bfloat16.
  int64_t dtype;
  /// Whether a query sees only the keys up to its own position.
  int64_t is_causal;
  /// The bits of a float32.
  int64_t scale;
  /// Whether every call has these sizes, so that a plan which is slow to make will be repaid.
  int64_t has_fixed_sizes;
  void* result;
  const void* query;
  const void* key;
  const void* value;
  /// Each run of `heads / key_heads` heads shares its keys and values.
  int64_t batch, heads, key_heads, queries, keys, depth, value_depth;
  /// In elements. That of a dimension of size 1 is arbitrary.
  int64_t result_strides[3], query_strides[3], key_strides[3], value_strides[3];
} aotc_abi_attention;

/// Work is done in the order in which it is asked for, perhaps after the function has returned. A
/// service that fails records why, and sets `failed`; later ones then do nothing. Records that are
/// passed by address last only until the service returns.
struct aotc_abi_cuda_host {
  uint64_t struct_bytes;
  /// `blocks`, along x, is positive, and may be more than a device can launch.
  void (*launch)(aotc_abi_call* call, int64_t kernel, int64_t blocks, const int64_t* parameters);
  /// Waits for the work so far, and copies up to 8 bytes to the host. Fails if a check has.
  void (*read)(aotc_abi_call* call, void* to, const void* from, int64_t bytes);
  /// These return NULL if no library will do the work, and the code then launches its own kernel.
  const void* (*matmul)(aotc_abi_call* call, const aotc_abi_matmul* matmul);
  const void* (*convolve)(aotc_abi_call* call, const aotc_abi_convolution* convolution);
  /// Likewise, for an artifact that lists the feature "cuda-fourier".
  const void* (*fourier)(aotc_abi_call* call, const aotc_abi_fourier* fourier);
  /// Likewise, for one that lists "cuda-extended-matmul". It also takes an activation, and operands
  /// of 8 bits with no bias and no addend: int8, which are summed and stored in int32, or
  /// AOTC_ABI_FLOAT8_E4M3, which are stored in bfloat16 or float32.
  const void* (*extended_matmul)(aotc_abi_call* call, const aotc_abi_matmul* matmul);
  /// Likewise, for one that lists "cuda-attention".
  const void* (*attend)(aotc_abi_call* call, const aotc_abi_attention* attention);
  /// For an artifact that lists "cuda-workspace": memory that lasts through the next launch, or
  /// NULL for 0 bytes. Otherwise the call's failure record is then followed by
  /// AOTC_ABI_CUDA_COUNTERS zeros of 32 bits, which the kernel has to leave so.
  void* (*workspace)(aotc_abi_call* call, int64_t bytes);
};

// NOLINTEND(modernize-use-using)
