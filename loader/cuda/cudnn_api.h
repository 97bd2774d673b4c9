// The part of cuDNN 9's graph API that the loader uses, declared and checked as in driver_api.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace aotc::loader::cuda::dnn {

// clang-format off
/// X(name, value, cuDNN's name).
#define AOTC_CUDNN_CONSTANTS(X) \
  /* A status's thousands are its category. */ \
  X(kBadParam, 2000, CUDNN_STATUS_BAD_PARAM) \
  X(kNotSupported, 3000, CUDNN_STATUS_NOT_SUPPORTED) \
  X(kSublibraryUnavailable, 3009, CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE) \
  X(kHostAllocationFailed, 4003, CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED) \
  X(kDeviceAllocationFailed, 4004, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) \
  /* Dtypes. */ \
  X(kFloat32, 0, CUDNN_DATA_FLOAT) \
  X(kFloat64, 1, CUDNN_DATA_DOUBLE) \
  X(kFloat16, 2, CUDNN_DATA_HALF) \
  X(kInt32, 4, CUDNN_DATA_INT32) \
  X(kBFloat16, 9, CUDNN_DATA_BFLOAT16) \
  X(kBool, 11, CUDNN_DATA_BOOLEAN) \
  /* Modes. */ \
  X(kCrossCorrelation, 1, CUDNN_CROSS_CORRELATION) \
  X(kPropagateNan, 1, CUDNN_PROPAGATE_NAN) \
  X(kAdd, 0, CUDNN_POINTWISE_ADD) \
  X(kMultiply, 1, CUDNN_POINTWISE_MUL) \
  X(kDivide, 6, CUDNN_POINTWISE_DIV) \
  X(kSubtract, 9, CUDNN_POINTWISE_SUB) \
  X(kExp, 13, CUDNN_POINTWISE_EXP) \
  X(kLog, 15, CUDNN_POINTWISE_LOG) \
  X(kRelu, 100, CUDNN_POINTWISE_RELU_FWD) \
  X(kAtLeast, 303, CUDNN_POINTWISE_CMP_GE) \
  X(kIndex, 501, CUDNN_POINTWISE_GEN_INDEX) \
  X(kSelect, 601, CUDNN_POINTWISE_BINARY_SELECT) \
  X(kReduceSum, 0, CUDNN_REDUCE_TENSOR_ADD) \
  X(kReduceMax, 3, CUDNN_REDUCE_TENSOR_MAX) \
  X(kHeuristicFallback, 2, CUDNN_HEUR_MODE_FALLBACK) \
  X(kHeuristicFast, 3, CUDNN_HEUR_MODE_A) \
  /* Notes on an engine. */ \
  X(kNoteTensorCore, 0, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) \
  X(kNoteStrictNan, 9, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) \
  X(kNoteCompiled, 0, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) \
  /* Kinds of descriptor. */ \
  X(kPointwise, 0, CUDNN_BACKEND_POINTWISE_DESCRIPTOR) \
  X(kConvolution, 1, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR) \
  X(kEngine, 2, CUDNN_BACKEND_ENGINE_DESCRIPTOR) \
  X(kConfig, 3, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) \
  X(kHeuristic, 4, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) \
  X(kPlan, 5, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) \
  X(kKnob, 7, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR) \
  X(kConvolutionNode, 10, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) \
  X(kPointwiseNode, 13, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) \
  X(kGraph, 15, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) \
  X(kVariantPack, 16, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) \
  X(kTensor, 17, CUDNN_BACKEND_TENSOR_DESCRIPTOR) \
  X(kMatmul, 18, CUDNN_BACKEND_MATMUL_DESCRIPTOR) \
  X(kMatmulNode, 19, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) \
  X(kReduction, 21, CUDNN_BACKEND_REDUCTION_DESCRIPTOR) \
  X(kReductionNode, 22, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)

/// X(name, the type of an item, its code, what cuDNN calls that after CUDNN_TYPE_).
#define AOTC_CUDNN_TYPES(X) \
  X(Context, void*, 0, HANDLE) \
  X(Dtype, int, 1, DATA_TYPE) \
  X(Flag, bool, 2, BOOLEAN) \
  X(Integer, int64_t, 3, INT64) \
  X(Float, float, 4, FLOAT) \
  X(Double, double, 5, DOUBLE) \
  X(Address, const void*, 6, VOID_PTR) \
  X(ConvolutionMode, int, 7, CONVOLUTION_MODE) \
  X(HeuristicMode, int, 8, HEUR_MODE) \
  X(KnobType, int, 9, KNOB_TYPE) \
  X(NanMode, int, 10, NAN_PROPOGATION) \
  X(NumericalNote, int, 11, NUMERICAL_NOTE) \
  X(PointwiseMode, int, 14, POINTWISE_MODE) \
  X(Child, void*, 15, BACKEND_DESCRIPTOR) \
  X(ReductionMode, int, 18, REDUCTION_OPERATOR_TYPE) \
  X(BehaviorNote, int, 19, BEHAVIOR_NOTE)

/// X(name, one of the types, its code, what cuDNN calls that after CUDNN_ATTR_).
#define AOTC_CUDNN_ATTRIBUTES(X) \
  X(kPointwiseMode, PointwiseMode, 0, POINTWISE_MODE) \
  X(kPointwiseDtype, Dtype, 1, POINTWISE_MATH_PREC) \
  X(kPointwiseNan, NanMode, 2, POINTWISE_NAN_PROPAGATION) \
  X(kPointwiseAxis, Integer, 9, POINTWISE_AXIS) \
  X(kConvolutionDtype, Dtype, 100, CONVOLUTION_COMP_TYPE) \
  X(kConvolutionMode, ConvolutionMode, 101, CONVOLUTION_CONV_MODE) \
  X(kConvolutionDilation, Integer, 102, CONVOLUTION_DILATIONS) \
  X(kConvolutionStride, Integer, 103, CONVOLUTION_FILTER_STRIDES) \
  X(kConvolutionPaddingAfter, Integer, 104, CONVOLUTION_POST_PADDINGS) \
  X(kConvolutionPaddingBefore, Integer, 105, CONVOLUTION_PRE_PADDINGS) \
  X(kConvolutionRank, Integer, 106, CONVOLUTION_SPATIAL_DIMS) \
  X(kHeuristicMode, HeuristicMode, 200, ENGINEHEUR_MODE) \
  X(kHeuristicGraph, Child, 201, ENGINEHEUR_OPERATION_GRAPH) \
  X(kHeuristicResults, Child, 202, ENGINEHEUR_RESULTS) \
  X(kConfigEngine, Child, 300, ENGINECFG_ENGINE) \
  X(kConfigKnobs, Child, 302, ENGINECFG_KNOB_CHOICES) \
  X(kPlanHandle, Context, 400, EXECUTION_PLAN_HANDLE) \
  X(kPlanConfig, Child, 401, EXECUTION_PLAN_ENGINE_CONFIG) \
  X(kPlanWorkspaceBytes, Integer, 402, EXECUTION_PLAN_WORKSPACE_SIZE) \
  X(kKnobType, KnobType, 600, KNOB_CHOICE_KNOB_TYPE) \
  X(kKnobValue, Integer, 601, KNOB_CHOICE_KNOB_VALUE) \
  X(kConvolutionAlpha, Float, 700, OPERATION_CONVOLUTION_FORWARD_ALPHA) \
  X(kConvolutionAlpha64, Double, 700, OPERATION_CONVOLUTION_FORWARD_ALPHA) \
  X(kConvolutionBeta, Float, 701, OPERATION_CONVOLUTION_FORWARD_BETA) \
  X(kConvolutionBeta64, Double, 701, OPERATION_CONVOLUTION_FORWARD_BETA) \
  X(kConvolutionKind, Child, 702, OPERATION_CONVOLUTION_FORWARD_CONV_DESC) \
  X(kConvolutionW, Child, 703, OPERATION_CONVOLUTION_FORWARD_W) \
  X(kConvolutionX, Child, 704, OPERATION_CONVOLUTION_FORWARD_X) \
  X(kConvolutionY, Child, 705, OPERATION_CONVOLUTION_FORWARD_Y) \
  X(kPointwiseKind, Child, 750, OPERATION_POINTWISE_PW_DESCRIPTOR) \
  X(kPointwiseX, Child, 751, OPERATION_POINTWISE_XDESC) \
  X(kPointwiseB, Child, 752, OPERATION_POINTWISE_BDESC) \
  X(kPointwiseY, Child, 753, OPERATION_POINTWISE_YDESC) \
  X(kPointwiseT, Child, 758, OPERATION_POINTWISE_TDESC) \
  X(kGraphHandle, Context, 800, OPERATIONGRAPH_HANDLE) \
  X(kGraphNodes, Child, 801, OPERATIONGRAPH_OPS) \
  X(kTensorAlignment, Integer, 900, TENSOR_BYTE_ALIGNMENT) \
  X(kTensorDtype, Dtype, 901, TENSOR_DATA_TYPE) \
  X(kTensorSizes, Integer, 902, TENSOR_DIMENSIONS) \
  X(kTensorStrides, Integer, 903, TENSOR_STRIDES) \
  X(kTensorId, Integer, 906, TENSOR_UNIQUE_ID) \
  X(kTensorIsVirtual, Flag, 907, TENSOR_IS_VIRTUAL) \
  X(kTensorIsByValue, Flag, 908, TENSOR_IS_BY_VALUE) \
  X(kPackIds, Integer, 1000, VARIANT_PACK_UNIQUE_IDS) \
  X(kPackAddresses, Address, 1001, VARIANT_PACK_DATA_POINTERS) \
  X(kPackWorkspace, Address, 1003, VARIANT_PACK_WORKSPACE) \
  X(kEngineIndex, Integer, 1301, ENGINE_GLOBAL_INDEX) \
  X(kEngineNumericalNotes, NumericalNote, 1303, ENGINE_NUMERICAL_NOTE) \
  X(kEngineBehaviorNotes, BehaviorNote, 1305, ENGINE_BEHAVIOR_NOTE) \
  X(kMatmulDtype, Dtype, 1500, MATMUL_COMP_TYPE) \
  X(kMatmulA, Child, 1520, OPERATION_MATMUL_ADESC) \
  X(kMatmulB, Child, 1521, OPERATION_MATMUL_BDESC) \
  X(kMatmulC, Child, 1522, OPERATION_MATMUL_CDESC) \
  X(kMatmulKind, Child, 1523, OPERATION_MATMUL_DESC) \
  X(kReductionMode, ReductionMode, 1600, REDUCTION_OPERATOR) \
  X(kReductionDtype, Dtype, 1601, REDUCTION_COMP_TYPE) \
  X(kReductionX, Child, 1610, OPERATION_REDUCTION_XDESC) \
  X(kReductionY, Child, 1611, OPERATION_REDUCTION_YDESC) \
  X(kReductionKind, Child, 1612, OPERATION_REDUCTION_DESC)

#define AOTC_CUDNN_FUNCTIONS(X) \
  X(cudnnCreate, (void** handle)) \
  X(cudnnDestroy, (void* handle)) \
  X(cudnnSetStream, (void* handle, void* stream)) \
  X(cudnnBackendCreateDescriptor, (int kind, void** descriptor)) \
  X(cudnnBackendDestroyDescriptor, (void* descriptor)) \
  X(cudnnBackendSetAttribute, (void* descriptor, int name, int type, int64_t count, \
                               const void* items)) \
  X(cudnnBackendGetAttribute, (void* descriptor, int name, int type, int64_t room, \
                               int64_t* count, void* items)) \
  X(cudnnBackendFinalize, (void* descriptor)) \
  X(cudnnBackendExecute, (void* handle, void* plan, void* variantPack))
// clang-format on

template <typename Item>
struct Attribute {
  int name;
  int type;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define AOTC_DECLARE(name, value, theirs) constexpr int name = value;
AOTC_CUDNN_CONSTANTS(AOTC_DECLARE)
#undef AOTC_DECLARE

namespace types {
#define AOTC_DECLARE(name, Type, code, theirs) \
  struct name {                                \
    using Item = Type;                         \
    static constexpr int kCode = code;         \
  };
AOTC_CUDNN_TYPES(AOTC_DECLARE)
#undef AOTC_DECLARE
}  // namespace types

#define AOTC_DECLARE(name, type, code, theirs) \
  constexpr Attribute<types::type::Item> name{code, types::type::kCode};
AOTC_CUDNN_ATTRIBUTES(AOTC_DECLARE)
#undef AOTC_DECLARE

struct Api {
  size_t (*cudnnGetVersion)();
  const char* (*cudnnGetErrorString)(int status);
#define AOTC_DECLARE(name, parameters) int(*name) parameters;
  AOTC_CUDNN_FUNCTIONS(AOTC_DECLARE)
#undef AOTC_DECLARE
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace aotc::loader::cuda::dnn
