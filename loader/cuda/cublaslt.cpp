// cuBLASLt is column-major, so it is asked for the transposed result: rhs' times lhs'.
#include <algorithm>
#include <array>
#include <optional>

#include "loader/cuda/plan.h"
#include "loader/cuda/shared_object.h"
#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda::lt {
namespace {

/// What NVIDIA recommends for Hopper. A plan takes only what its algorithm needs.
constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20;
/// Beside those of the ABI, for convolutions.
constexpr int64_t kActivationRelu = -1;

void check(const Api& api, int status) {
  if (status == kSuccess) return;
  LibraryError::Kind kind = status == kAllocFailed ? LibraryError::NoMemory : LibraryError::Fault;
  if (status == kNotSupported || status == kInvalidValue || status == kArchMismatch)
    kind = LibraryError::Refusal;
  throw LibraryError(kind, concat("cuBLASLt reports ", api.cublasLtGetStatusName(status)));
}

struct Type {
  int code;
  int64_t bytes;
};

std::optional<Type> typeOf(int64_t dtype) {
  switch (dtype) {
    case AOTC__FORMAT__DTYPE__FLOAT16: return Type{kFloat16, 2};
    case AOTC__FORMAT__DTYPE__BFLOAT16: return Type{kBFloat16, 2};
    case AOTC__FORMAT__DTYPE__FLOAT32: return Type{kFloat32, 4};
    case AOTC__FORMAT__DTYPE__FLOAT64: return Type{kFloat64, 8};
    case AOTC__FORMAT__DTYPE__INT8: return Type{kInt8, 1};
    case AOTC__FORMAT__DTYPE__INT32: return Type{kInt32, 4};
    case AOTC_ABI_FLOAT8_E4M3: return Type{kFloat8E4M3, 1};
    default: return {};
  }
}

/// As it lies in memory, column-major.
struct Matrix {
  int32_t operation;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batchStride;
  Type type;

  /// What holds for every matrix of the batch.
  uint32_t alignmentAt(const void* data) const {
    return std::min(alignmentOf(data),
                    alignmentOf(reinterpret_cast<const void*>(batchStride * type.bytes)));
  }
};

/// The transpose of an operand of `height` rows and `width` columns, unless its rows overlap.
std::optional<Matrix> transposeOf(int64_t batch, int64_t height, int64_t width,
                                  const int64_t* strides, Type type) {
  const int64_t batchStride = batch == 1 ? 0 : strides[0];
  const auto lines = [&](int32_t operation, int64_t length, int64_t step, int64_t count,
                         int64_t stride) -> std::optional<Matrix> {
    if (count == 1) stride = length;
    if ((length != 1 && step != 1) || stride < length || stride > INT32_MAX || batchStride < 0) {
      return {};
    }
    return Matrix{operation, length, count, stride, batchStride, type};
  };
  const auto byRows = lines(kOpN, width, strides[2], height, strides[1]);
  const auto byColumns = lines(kOpT, height, strides[1], width, strides[2]);
  // Lines of one element would be too poorly aligned for tensor cores.
  return byRows && !(width == 1 && byColumns) ? byRows : byColumns;
}

/// What the plans for a shape share.
class Problem {
 public:
  Problem(const Api& api, void* handle, const aotc_abi_matmul& matmul,
          const std::array<Matrix, 3>& matrices)
      : api_(api),
        handle_(handle),
        dtype_(matmul.product.dtype),
        matrices_(matrices),
        operation_(makeOperation(matmul)),
        a_(makeLayout(matrices[0], matmul.batch)),
        b_(makeLayout(matrices[1], matmul.batch)),
        d_(makeLayout(matrices[2], matmul.batch)) {}

  std::vector<HeuristicResult> rank(const aotc_abi_product& product, size_t most) const {
    void* raw = nullptr;
    check(api_, api_.cublasLtMatmulPreferenceCreate(&raw));
    const Descriptor preference(raw, api_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](int name, auto value) {
      check(api_, api_.cublasLtMatmulPreferenceSetAttribute(raw, name, &value, sizeof(value)));
    };
    prefer(kPreferMaxWorkspace, kMaxWorkspace);
    // The other ways to split the depth round partial sums to the result's dtype.
    prefer(kPreferReductionMask, kReduceInComputeType);
    const auto& [a, b, d] = matrices_;
    prefer(kPreferAlignmentA, a.alignmentAt(product.rhs));
    prefer(kPreferAlignmentB, b.alignmentAt(product.lhs));
    prefer(kPreferAlignmentC,
           d.alignmentAt(product.addend != nullptr ? product.addend : product.result));
    // The bias has no preference of its own. PyTorch gives its alignment as the result's.
    prefer(kPreferAlignmentD, std::min(d.alignmentAt(product.result), alignmentOf(product.bias)));
    if (product.bias != nullptr) {
      // The heuristic also looks at the address, and later ones may be aligned no better than this.
      const auto address = reinterpret_cast<uintptr_t>(product.bias) | alignmentOf(product.bias);
      set(operation_.get(), kDescBiasPointer, address);
    }

    std::vector<HeuristicResult> results(most);
    int found = 0;
    check(api_, api_.cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(),
                                                    d_.get(), d_.get(), raw, results.size(),
                                                    results.data(), &found));
    results.resize(found);
    std::erase_if(results, [](const HeuristicResult& result) { return result.state != kSuccess; });
    return results;
  }

  void run(const HeuristicResult& choice, const Operands& operands, void* stream) const {
    if (operands.bias != nullptr) set(operation_.get(), kDescBiasPointer, operands.bias);
    const bool adds = operands.addend != nullptr;
    check(api_, api_.cublasLtMatmul(handle_, operation_.get(), scalar(true), operands.rhs, a_.get(),
                                    operands.lhs, b_.get(), scalar(adds),
                                    adds ? operands.addend : operands.result, d_.get(),
                                    operands.result, d_.get(), &choice.algo, operands.workspace,
                                    choice.workspaceSize, stream));
  }

 private:
  template <typename Value>
  void set(void* operation, int name, Value value) const {
    const void* address = static_cast<const void*>(&value);
    check(api_, api_.cublasLtMatmulDescSetAttribute(operation, name, address, sizeof(Value)));
  }

  const void* scalar(bool one) const {
    static constexpr int32_t kIntegers[] = {0, 1};
    return dtype_ == AOTC__FORMAT__DTYPE__INT8 ? &kIntegers[one ? 1 : 0] : scalarOf(one, dtype_);
  }

  Descriptor makeOperation(const aotc_abi_matmul& matmul) const {
    const aotc_abi_product& product = matmul.product;
    const bool isInteger = dtype_ == AOTC__FORMAT__DTYPE__INT8;
    const bool isDouble = dtype_ == AOTC__FORMAT__DTYPE__FLOAT64;
    const bool rounds = dtype_ == AOTC__FORMAT__DTYPE__FLOAT32 && product.tf32 != 0;
    const int compute = isInteger  ? kComputeInt32
                        : isDouble ? kCompute64
                        : rounds   ? kComputeTf32
                                   : kCompute32;
    const int scale = isInteger ? kInt32 : isDouble ? kFloat64 : kFloat32;
    void* raw = nullptr;
    check(api_, api_.cublasLtMatmulDescCreate(&raw, compute, scale));
    Descriptor operation(raw, api_.cublasLtMatmulDescDestroy);
    set(raw, kDescTransA, matrices_[0].operation);
    set(raw, kDescTransB, matrices_[1].operation);
    const uint32_t epilogue = (product.bias != nullptr ? kEpilogueBias : 0) |
                              (matmul.activation == kActivationRelu ? kEpilogueRelu : 0) |
                              (matmul.activation == AOTC_ABI_ACTIVATION_GELU ? kEpilogueGelu : 0);
    if (epilogue != 0) set(raw, kDescEpilogue, epilogue);
    return operation;
  }

  Descriptor makeLayout(const Matrix& matrix, int64_t batch) const {
    void* raw = nullptr;
    check(api_, api_.cublasLtMatrixLayoutCreate(&raw, matrix.type.code, matrix.rows, matrix.columns,
                                                matrix.leading));
    Descriptor layout(raw, api_.cublasLtMatrixLayoutDestroy);
    const auto describe = [&](int name, auto value) {
      check(api_, api_.cublasLtMatrixLayoutSetAttribute(raw, name, &value, sizeof(value)));
    };
    if (batch != 1) {
      describe(kLayoutBatchCount, static_cast<int32_t>(batch));
      describe(kLayoutBatchOffset, matrix.batchStride);
    }
    return layout;
  }

  const Api& api_;
  void* handle_;
  int64_t dtype_;
  std::array<Matrix, 3> matrices_;
  Descriptor operation_, a_, b_, d_;
};

class Matmul final : public Plan {
 public:
  Matmul(std::shared_ptr<const Problem> problem, const HeuristicResult& choice)
      : Plan(choice.workspaceSize), problem_(std::move(problem)), choice_(choice) {}

  void run(const Operands& operands, void* stream) const override {
    problem_->run(choice_, operands, stream);
  }

 private:
  std::shared_ptr<const Problem> problem_;
  HeuristicResult choice_;
};

void offerAlgorithms(const Api& api, void* handle, const aotc_abi_matmul& matmul,
                     const std::string& prefix, Search& search) {
  const auto& [product, batch, rows, columns, depth, lhsStrides, rhsStrides, activation] = matmul;
  const std::optional<Type> type = typeOf(product.dtype);
  const std::optional<Type> resultType = typeOf(product.result_dtype);
  if (!type || !resultType) decline("cuBLASLt does not multiply this dtype");
  if (std::max({batch, rows, columns, depth}) > INT32_MAX) decline("a size is beyond 32 bits");
  const std::optional<Matrix> a = transposeOf(batch, depth, columns, rhsStrides, *type);
  const std::optional<Matrix> b = transposeOf(batch, rows, depth, lhsStrides, *type);
  if (!a || !b) decline("the rows of an operand overlap, or lie too far apart");
  const Matrix d{kOpN, columns, rows, columns, batch == 1 ? 0 : rows * columns, *resultType};

  const auto problem = std::make_shared<Problem>(api, handle, matmul, std::array{*a, *b, d});
  const std::vector<HeuristicResult> choices = problem->rank(product, search.isThorough() ? 32 : 4);
  if (choices.empty()) decline("cuBLASLt has no algorithm for it");
  for (const HeuristicResult& choice : choices) {
    search.consider({prefix + nameOf(std::as_bytes(std::span(choice.algo.data))),
                     [&] { return std::make_unique<Matmul>(problem, choice); },
                     activation == kActivationRelu});
  }
}

}  // namespace

Api open(const Device& device, std::span<const std::filesystem::path> folders) {
  const auto library = SharedObject::ofToolkit(
      "AOTC_CUBLASLT", {"libcublasLt.so.13", "libcublasLt.so.12"}, device.driverVersion(), folders);
  Api api{};
#define AOTC_REQUIRE(name, ...) library.require(#name, api.name);
  AOTC_REQUIRE(cublasLtGetVersion, )
  AOTC_REQUIRE(cublasLtGetStatusName, )
  AOTC_CUBLASLT_FUNCTIONS(AOTC_REQUIRE)
#undef AOTC_REQUIRE
  return api;
}

Handle start(const Api& api, const Device& device) {
  void* handle = nullptr;
  check(api, api.cublasLtCreate(&handle));
  return device.own(handle, api.cublasLtDestroy);
}

void propose(const Api& api, void* handle, const aotc_abi_matmul& matmul, Search& search) {
  if (matmul.activation != AOTC_ABI_ACTIVATION_NONE &&
      matmul.activation != AOTC_ABI_ACTIVATION_GELU)
    decline("cuBLASLt does not have this activation");
  offerAlgorithms(api, handle, matmul, "", search);
}

bool isPointwise(const aotc_abi_convolution& c) {
  for (int d = 0; d < 3; ++d) {
    if (c.window[d] != 1 || c.stride[d] != 1 || c.padding[d] != 0 || c.places[d] != c.image[d])
      return false;
  }
  // It takes a bias to show that ReLU keeps NaN.
  return c.groups == 1 && (c.relu == 0 || c.product.bias != nullptr);
}

void propose(const Api& api, void* handle, const aotc_abi_convolution& c, const std::string& prefix,
             Search& search) {
  const aotc_abi_matmul matmul{
      .product = c.product,
      .batch = 1,
      .rows = c.batch * c.image[0] * c.image[1] * c.image[2],
      .columns = c.outputs,
      .depth = c.inputs,
      .lhs_strides = {0, c.inputs, 1},
      .rhs_strides = {0, 1, c.inputs},
      .activation = c.relu != 0 ? kActivationRelu : AOTC_ABI_ACTIVATION_NONE};
  offerAlgorithms(api, handle, matmul, prefix, search);
}

}  // namespace aotc::loader::cuda::lt
