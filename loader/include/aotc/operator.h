/* Foreign operators: those that a model calls and the program that loads it supplies.
 * docs/libtorch.md is the manual. */
#ifndef AOTC_OPERATOR_H
#define AOTC_OPERATOR_H

#include "aotc.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A dtype code that only the tensors of foreign operators have. `bits` counts both parts. */
enum { AOTC_COMPLEX = 5 };

typedef enum aotc_value_kind {
  AOTC_VALUE_NONE = 0,
  AOTC_VALUE_BOOL = 1, /* In `integer`. */
  AOTC_VALUE_INT = 2,
  AOTC_VALUE_FLOAT = 3,
  AOTC_VALUE_COMPLEX = 4,
  AOTC_VALUE_STRING = 5, /* Also a device, a layout or a memory format: "cpu", "channels_last". */
  AOTC_VALUE_DTYPE = 6,
  AOTC_VALUE_TENSOR = 7, /* With strides given, and no byte offset. */
  AOTC_VALUE_LIST = 8
} aotc_value_kind;

/* This struct and the next never grow. */
typedef struct aotc_value {
  int32_t kind;
  union {
    int64_t integer;
    double real;
    double parts[2];
    const char* string;
    aotc_dtype dtype;
    aotc_tensor tensor;
    struct {
      const struct aotc_value* items;
      size_t count;
    } list;
  } as;
} aotc_value;

/* It arrives with the kind, and for a tensor the dtype, shape and strides, that were traced. A
 * tensor has memory to be filled, unless the operator `allocates_results` or a size depends on
 * data; such a size is -1. AOTC_VALUE_NONE stands for a result that is one of the arguments. */
typedef struct aotc_result {
  aotc_value value;
  /* To give memory of its own, the operator replaces the tensor and sets these. The tensor, its
   * shape and its strides stay valid until `release(owner)` is called: once, on any thread, even if
   * the call fails, and perhaps after the model has been freed. */
  void (*release)(void* owner);
  void* owner;
} aotc_result;

/* All that it points to is valid only until the operator returns. */
typedef struct aotc_operator_call {
  size_t struct_bytes;
  /* One for each parameter of the schema, with defaults filled in. */
  const aotc_value* arguments;
  size_t argument_count;
  /* The tensors, with lists flattened and None left out, and then the numbers. */
  aotc_result* results;
  size_t result_count;
  aotc_device device;
  /* The CUstream on which to do the work, without waiting for it. NULL on the CPU. */
  void* stream;
  /* Copies a text for the error that a status other than 0 gives. */
  void (*explain)(struct aotc_operator_call* call, const char* message);
} aotc_operator_call;

/* What `aotc_load_options.find_operator` fills in. It arrives as zeros. */
struct aotc_operator {
  size_t struct_bytes; /* Set by the library. */
  /* Returns 0 on success. It runs on the thread that called the model, so on several at once. */
  int32_t (*call)(void* context, aotc_operator_call* call);
  void* context;
  /* May be NULL. Called with `context` when the model is unloaded, or fails to load. */
  void (*release)(void* context);
  /* The load fails unless this is the schema that the model was exported with. */
  const char* schema;
  /* May be NULL. The load fails if this layout tag is not the one that it was exported with. */
  const char* layout;
  /* It gives every tensor result memory of its own, so none is made for it. */
  int32_t allocates_results;
};

#ifdef __cplusplus
}
#endif

#endif
