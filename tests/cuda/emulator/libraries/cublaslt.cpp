// D = epilogue(alpha op(A) op(B) + beta C + bias). Matrices are column-major unless they say not.
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "tests/cuda/emulator/handles.h"
#include "tests/cuda/emulator/libraries/library.h"

namespace emulator {
namespace {

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr int kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

struct Layout {
  uint32_t type;
  uint64_t rows, columns;
  int64_t leading;
  int32_t order = CUBLASLT_ORDER_COL;
  int32_t batch = 1;
  int64_t batchStride = 0;
};

struct Operation {
  int32_t compute, scale;
  int32_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  int32_t biasType = -1;
};

struct Preference {
  uint64_t workspaceBytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

/// What the heuristic hides in a cublasLtMatmulAlgo_t. It relies on all that it was told.
struct Algorithm {
  uint64_t kind;
  uint64_t workspaceBytes;
  /// Of A, B, C, D and the bias.
  uint32_t alignments[5];
  uint32_t strideAlignments[4];
  /// So that all its bytes have a value.
  uint32_t unused;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

Handles<cublasLtHandle_t, Context*> handles("cuBLASLt handle", counters.live_handles,
                                            CUBLAS_STATUS_NOT_INITIALIZED);
Handles<cublasLtMatrixLayout_t, Layout> layouts("layout", counters.live_descriptors, kInvalid);
Handles<cublasLtMatmulDesc_t, Operation> operations("matmul", counters.live_descriptors, kInvalid);
Handles<cublasLtMatmulPreference_t, Preference> preferences("preference", counters.live_descriptors,
                                                            kInvalid);

template <class Body>
cublasStatus_t call(const Body& body, const char* name = __builtin_FUNCTION()) {
  return entry<cublasStatus_t>(body, name);
}

struct Attribute {
  const void* value;
  size_t bytes;

  template <class T>
  void storeIn(T& field) const {
    if (!value || bytes != sizeof field) {  // NOLINT(bugprone-sizeof-expression)
      violate(kInvalid, "the attribute does not have %zu bytes", bytes);
    }
    std::memcpy(static_cast<void*>(&field), value, bytes);
  }
};

Dtype dtypeOf(uint32_t type) {
  switch (type) {
    case CUDA_R_16F: return Dtype::Float16;
    case CUDA_R_16BF: return Dtype::BFloat16;
    case CUDA_R_32F: return Dtype::Float32;
    case CUDA_R_64F: return Dtype::Float64;
    case CUDA_R_8F_E4M3: return Dtype::Float8E4M3;
    case CUDA_R_8I: return Dtype::Int8;
    case CUDA_R_32I: return Dtype::Int32;
    default: violate(kUnsupported, "type %u is not emulated", type);
  }
}

/// The greatest power of two that divides `bytes`, up to the width of a vector.
uint32_t alignmentOf(uint64_t bytes) { return (bytes | 16) & -(bytes | 16); }

/// Views are [batch, column, row], after any transposition.
struct Problem {
  Operation operation;
  View matrices[4];
  View bias;
  uint32_t strideAlignments[4];

  bool has(cublasLtEpilogue_t part) const { return operation.epilogue & part; }

  /// An algorithm serves only problems of the kind that it was found for.
  uint64_t kind() const {
    uint64_t hash = 1;
    for (const int64_t part :
         {int64_t{operation.compute}, int64_t{operation.transposes[0]},
          int64_t{operation.transposes[1]}, int64_t{operation.epilogue},
          static_cast<int64_t>(matrices[0].dtype), static_cast<int64_t>(matrices[3].dtype)}) {
      hash = hash * 1021 + part;
    }
    return hash;
  }
};

View viewOf(const Layout& layout, int32_t transpose) {
  require(layout.order == CUBLASLT_ORDER_COL || layout.order == CUBLASLT_ORDER_ROW, kUnsupported,
          "this order is not emulated");
  require(transpose >= CUBLAS_OP_N && transpose <= CUBLAS_OP_C, kInvalid, "unknown transposition");
  require(layout.rows > 0 && layout.columns > 0 && layout.batch > 0 && layout.batchStride >= 0,
          kInvalid, "a size is not positive, or a stride is negative");
  const bool byRows = layout.order == CUBLASLT_ORDER_ROW;
  const auto rows = static_cast<int64_t>(layout.rows),
             columns = static_cast<int64_t>(layout.columns);
  require(layout.leading >= (byRows ? columns : rows), kInvalid,
          "a leading dimension is too small");
  if (std::max({rows, columns, layout.leading}) > INT32_MAX) fail(kUnsupported);
  View view{nullptr,
            dtypeOf(layout.type),
            {layout.batch, columns, rows},
            {layout.batchStride, byRows ? 1 : layout.leading, byRows ? layout.leading : 1}};
  if (transpose != CUBLAS_OP_N) {
    std::swap(view.sizes[1], view.sizes[2]);
    std::swap(view.strides[1], view.strides[2]);
  }
  return view;
}

/// The manual's requirements for the FP8 kernels, and for the IMMA ones with a regular order.
void checkBytes(const Problem& problem) {
  const auto& [a, b, c, d] = problem.matrices;
  const Operation& operation = problem.operation;
  const bool integers = a.dtype == Dtype::Int8;
  if (!integers && settings.capability < 89) fail(kUnsupported);
  const bool allowed =
      integers ? operation.compute == CUBLAS_COMPUTE_32I && operation.scale == CUDA_R_32I &&
                     d.dtype == Dtype::Int32 && operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT
               : operation.compute == CUBLAS_COMPUTE_32F && operation.scale == CUDA_R_32F &&
                     (bytesOf(d.dtype) == 2 || d.dtype == Dtype::Float32);
  require(allowed && a.dtype == b.dtype && c.dtype == d.dtype, kUnsupported,
          "these types cannot be combined");
  require(bytesOf(d.dtype) == 2 || !problem.has(CUBLASLT_EPILOGUE_BIAS), kUnsupported,
          "a bias of another type than the result is not emulated");
  require(operation.transposes[0] == CUBLAS_OP_T && operation.transposes[1] == CUBLAS_OP_N,
          kUnsupported, "operands of 8 bits must be in the TN format");
  const uint32_t alignment = integers ? 4 : 16;
  const int64_t m = d.sizes[2] * (integers ? 1 : bytesOf(d.dtype)), k = a.sizes[1];
  require(m % alignment == 0 && k % alignment == 0 &&
              std::ranges::min(problem.strideAlignments) >= alignment,
          kUnsupported, "m, k or a leading dimension is not aligned as operands of 8 bits need");
}

void checkTypes(const Problem& problem) {
  const auto& [a, b, c, d] = problem.matrices;
  if (bytesOf(a.dtype) == 1) return checkBytes(problem);
  const Operation& operation = problem.operation;
  const bool half = bytesOf(a.dtype) == 2;
  bool allowed = a.dtype != Dtype::Int32 && a.dtype == b.dtype && c.dtype == d.dtype &&
                 (d.dtype == a.dtype || (half && d.dtype == Dtype::Float32));
  switch (operation.compute) {
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC: allowed &= a.dtype != Dtype::Float64; break;
    case CUBLAS_COMPUTE_32F_FAST_TF32: allowed &= a.dtype == Dtype::Float32; break;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: allowed &= a.dtype == Dtype::Float64; break;
    default: violate(kUnsupported, "compute type %d is not emulated", operation.compute);
  }
  allowed &= operation.scale == (a.dtype == Dtype::Float64 ? CUDA_R_64F : CUDA_R_32F);
  allowed &= operation.biasType == -1 || dtypeOf(operation.biasType) == d.dtype;
  require(allowed, kUnsupported, "these types cannot be combined");
}

Problem describe(cublasLtMatmulDesc_t operation, const cublasLtMatrixLayout_t (&given)[4]) {
  Problem problem{operations[operation]};
  for (int index = 0; index < 4; ++index) {
    const Layout& layout = layouts[given[index]];
    problem.matrices[index] =
        viewOf(layout, index < 2 ? problem.operation.transposes[index] : CUBLAS_OP_N);
    problem.strideAlignments[index] =
        alignmentOf((layout.leading | (layout.batch > 1 ? layout.batchStride : 0)) *
                    bytesOf(problem.matrices[index].dtype));
  }
  checkTypes(problem);
  const auto& [a, b, c, d] = problem.matrices;
  require(a.sizes[1] == b.sizes[2] && a.sizes[2] == d.sizes[2] && b.sizes[1] == d.sizes[1] &&
              c.sizes == d.sizes && a.sizes[0] == d.sizes[0] && b.sizes[0] == d.sizes[0],
          kInvalid, "the sizes or the batch counts do not match");
  const Layout& result = layouts[given[3]];
  require(layouts[given[2]].order == result.order, kUnsupported, "C and D differ in order");
  require(result.batch == 1 || result.batchStride > 0, kInvalid, "the results of a batch overlap");

  const uint32_t activation = problem.operation.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
  require(problem.operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
              problem.operation.epilogue == CUBLASLT_EPILOGUE_BIAS ||
              activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU,
          kUnsupported, "this epilogue is not emulated");
  require(problem.has(CUBLASLT_EPILOGUE_DEFAULT) || result.order == CUBLASLT_ORDER_COL,
          kUnsupported, "an epilogue needs a column-major result");
  problem.bias = {problem.operation.bias, d.dtype, {d.sizes[2]}, {1}};
  return problem;
}

void checkAlgorithm(const Problem& problem, const cublasLtMatmulAlgo_t& opaque,
                    size_t workspaceBytes) {
  Algorithm algorithm;
  std::memcpy(&algorithm, &opaque, sizeof algorithm);
  require(algorithm.kind == problem.kind(), kUnsupported,
          "the algorithm was not found for these types, transpositions and epilogue");
  require(workspaceBytes >= algorithm.workspaceBytes, kInvalid, "the workspace is too small");
  for (int index = 0; index < 4; ++index) {
    if (reinterpret_cast<uint64_t>(problem.matrices[index].address) % algorithm.alignments[index] ||
        problem.strideAlignments[index] < algorithm.strideAlignments[index]) {
      violate(kUnsupported, "%c is less aligned than the heuristic was told", 'A' + index);
    }
  }
  require(!problem.has(CUBLASLT_EPILOGUE_BIAS) ||
              reinterpret_cast<uint64_t>(problem.bias.address) % algorithm.alignments[4] == 0,
          kUnsupported, "the bias is less aligned than the one that the heuristic saw");
}

template <class T>
void multiply(int device, const Problem& problem, T alpha, T beta) {
  const auto& [a, b, c, d] = problem.matrices;
  const bool tf32 = problem.operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const std::vector<T> lhs = read<T>(device, a, tf32), rhs = read<T>(device, b, tf32);
  const int64_t columns = d.sizes[1], rows = d.sizes[2], depth = a.sizes[1];
  std::vector<T> result(d.count()), addend, bias;
  if (beta != 0) addend = read<T>(device, c);
  if (problem.has(CUBLASLT_EPILOGUE_BIAS)) bias = read<T>(device, problem.bias);
  for (int64_t column = 0; column < d.sizes[0] * columns; ++column) {
    addProduct(&result[column * rows], &rhs[column * depth], &lhs[column / columns * depth * rows],
               depth, rows);
    for (int64_t row = 0; row < rows; ++row) {
      T& x = result[column * rows + row];
      x *= alpha;
      if (!addend.empty()) x += beta * addend[column * rows + row];
      if (!bias.empty()) x += bias[row];
      // Nothing promises that NaN survives.
      if (problem.has(CUBLASLT_EPILOGUE_RELU))
        x = x < 0 || (std::isnan(x) && settings.lossy_relus != 0) ? 0 : x;
      if (problem.has(CUBLASLT_EPILOGUE_GELU)) {
        x *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
      }
    }
  }
  write(device, d, result);
}

template <class T, class Scalar = T>
std::function<void(int)> prepare(const Problem& problem, const void* alpha, const void* beta) {
  require(alpha && beta, kInvalid, "alpha or beta is null");
  const T scales[] = {static_cast<T>(*static_cast<const Scalar*>(alpha)),
                      static_cast<T>(*static_cast<const Scalar*>(beta))};
  const auto& [a, b, c, d] = problem.matrices;
  require(a.address && b.address && d.address && (c.address || scales[1] == 0) &&
              (problem.bias.address || !problem.has(CUBLASLT_EPILOGUE_BIAS)),
          kInvalid, "an operand is null");
  for (const View& matrix : problem.matrices) {
    const uint64_t alignment = a.dtype == Dtype::Float8E4M3 ? 16 : a.dtype == Dtype::Int8 ? 4 : 1;
    require(reinterpret_cast<uint64_t>(matrix.address) % alignment == 0, kUnsupported,
            "a matrix is not aligned as operands of 8 bits need");
  }
  require(!d.overlaps(a) && !d.overlaps(b) &&
              (c.address == d.address ? c.strides == d.strides : scales[1] == 0 || !d.overlaps(c)),
          kInvalid, "the result overlaps an operand");
  return [=](int device) { multiply(device, problem, scales[0], scales[1]); };
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return CUBLAS_VERSION + settings.library_patch; }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    default: return "CUBLAS_STATUS_INTERNAL_ERROR";
  }
}

const char* cublasLtGetStatusString(cublasStatus_t status) { return cublasLtGetStatusName(status); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call([&] {
    if (settings.cublaslt_declines == 2) fail(CUBLAS_STATUS_NOT_INITIALIZED);
    *handle =
        handles.add(std::make_shared<Context*>(&contextForHandle(CUBLAS_STATUS_NOT_INITIALIZED)));
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return call([&] {
    handles.remove(handle);
    ++counters.synchronizations;
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return call([&] {
    *layout = layouts.add(std::make_shared<Layout>(Layout{type, rows, columns, leading}));
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return call([&] { layouts.remove(layout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t which,
                                                const void* value, size_t bytes) {
  return call([&] {
    const Attribute given{value, bytes};
    Layout& to = layouts[layout];
    switch (which) {
      case CUBLASLT_MATRIX_LAYOUT_TYPE: return given.storeIn(to.type);
      case CUBLASLT_MATRIX_LAYOUT_ORDER: return given.storeIn(to.order);
      case CUBLASLT_MATRIX_LAYOUT_ROWS: return given.storeIn(to.rows);
      case CUBLASLT_MATRIX_LAYOUT_COLS: return given.storeIn(to.columns);
      case CUBLASLT_MATRIX_LAYOUT_LD: return given.storeIn(to.leading);
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return given.storeIn(to.batch);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return given.storeIn(to.batchStride);
      default: violate(kInvalid, "attribute %d is not emulated", which);
    }
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return call([&] {
    *operation = operations.add(std::make_shared<Operation>(
        Operation{static_cast<int32_t>(compute), static_cast<int32_t>(scale)}));
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return call([&] { operations.remove(operation); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t which,
                                              const void* value, size_t bytes) {
  return call([&] {
    const Attribute given{value, bytes};
    Operation& to = operations[operation];
    switch (which) {
      case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: return given.storeIn(to.compute);
      case CUBLASLT_MATMUL_DESC_SCALE_TYPE: return given.storeIn(to.scale);
      case CUBLASLT_MATMUL_DESC_TRANSA: return given.storeIn(to.transposes[0]);
      case CUBLASLT_MATMUL_DESC_TRANSB: return given.storeIn(to.transposes[1]);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return given.storeIn(to.epilogue);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return given.storeIn(to.bias);
      case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return given.storeIn(to.biasType);
      default: violate(kInvalid, "attribute %d is not emulated", which);
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return call([&] { *preference = preferences.add(); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return call([&] { preferences.remove(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void* value, size_t bytes) {
  return call([&] {
    const Attribute given{value, bytes};
    Preference& to = preferences[preference];
    switch (which) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return given.storeIn(to.workspaceBytes);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return given.storeIn(to.reductions);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return given.storeIn(to.alignments[0]);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return given.storeIn(to.alignments[1]);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return given.storeIn(to.alignments[2]);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return given.storeIn(to.alignments[3]);
      default: violate(kInvalid, "attribute %d is not emulated", which);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  return call([&] {
    handles[handle];
    require(wanted > 0 && results && found, kInvalid, "there is no room for results");
    *found = 0;
    ++counters.heuristic_queries;
    const Problem problem = describe(operation, {a, b, c, d});
    if (settings.cublaslt_declines) fail(kUnsupported);
    const Preference& promised = preferences[preference];
    // The best one wants a workspace, if it may have one.
    for (const uint64_t bytes : {std::min<uint64_t>(promised.workspaceBytes, 4096), uint64_t{0}}) {
      if (*found == wanted) break;
      Algorithm algorithm{problem.kind(), bytes};
      for (int index = 0; index < 4; ++index) {
        require(promised.alignments[index] > 0, kInvalid, "an alignment is 0");
        algorithm.alignments[index] = promised.alignments[index];
        algorithm.strideAlignments[index] =
            std::min(problem.strideAlignments[index], promised.alignments[index]);
      }
      // The header says that the address counts, and PyTorch relies on the result's preference.
      algorithm.alignments[4] = std::max<uint32_t>(
          alignmentOf(reinterpret_cast<uint64_t>(problem.bias.address)), promised.alignments[3]);
      cublasLtMatmulHeuristicResult_t& result = results[(*found)++];
      result = {.workspaceSize = bytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
      std::memcpy(&result.algo, &algorithm, sizeof algorithm);
    }
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t aLayout,
                              const void* b, cublasLtMatrixLayout_t bLayout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t cLayout, void* d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t workspaceBytes, cudaStream_t stream) {
  return call([&] {
    Problem problem = describe(operation, {aLayout, bLayout, cLayout, dLayout});
    const void* addresses[] = {a, b, c, d};
    for (int index = 0; index < 4; ++index) problem.matrices[index].address = addresses[index];
    require(reinterpret_cast<uint64_t>(workspace) % 256 == 0 && (workspace || !workspaceBytes),
            kInvalid, "the workspace is null, or not aligned to 256 bytes");
    if (algorithm) checkAlgorithm(problem, *algorithm, workspaceBytes);
    if (!algorithm && settings.cublaslt_declines) fail(kUnsupported);
    enqueueWork(
        *handles[handle], stream, CUBLAS_STATUS_EXECUTION_FAILED, workspace, workspaceBytes,
        byAlgorithm(workspaceBytes != 0 ? 0 : 1,
                    problem.operation.scale == CUDA_R_64F ? prepare<double>(problem, alpha, beta)
                    : problem.operation.scale == CUDA_R_32I
                        ? prepare<double, int32_t>(problem, alpha, beta)
                        : prepare<float>(problem, alpha, beta)));
    ++counters.matmuls;
  });
}

}  // extern "C"
}  // namespace emulator
