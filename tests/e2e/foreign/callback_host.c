/* A service with no libtorch, which supplies operators as C callbacks:
 *
 *   callback_host ARTIFACT X0 X1 X2 X3
 *
 * It prints the elements of each output on a line. For a CUDA model it uses AOTC_CUDA_DRIVER. */
#include <aotc/operator.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kCount = 4 };

static void* driver(const char* name) {
  return dlsym(dlopen(getenv("AOTC_CUDA_DRIVER"), RTLD_NOW), name);
}

/* Any of the driver's copies that take two addresses, a size and a stream. */
static int copy(const char* name, void* to, const void* from, size_t bytes, void* stream) {
  int (*function)(void*, const void*, size_t, void*) = driver(name);
  return function(to, from, bytes, stream);
}

static int32_t duplicate(void* context, aotc_operator_call* call) {
  (void)context;
  const aotc_tensor* x = &call->arguments[0].as.tensor;
  void* result = call->results[0].value.as.tensor.data;
  const size_t bytes = x->shape[0] * sizeof(float);
  if (x->strides[0] != 1) return 2;
  if (call->device.type == AOTC_CUDA) {
    return copy("cuMemcpyDtoDAsync_v2", result, x->data, bytes, call->stream);
  }
  memcpy(result, x->data, bytes);
  return 0;
}

static int32_t shift(void* context, aotc_operator_call* call) {
  (void)context;
  const aotc_tensor* x = &call->arguments[0].as.tensor;
  const aotc_value* steps = call->arguments[1].as.list.items;
  for (int64_t i = 0; i < x->shape[0]; ++i) {
    float* element = (float*)x->data + i * x->strides[0];
    if (*element > 100) {
      call->explain(call, call->arguments[3].as.string);
      return 1;
    }
    *element += (float)((double)steps[i % 2].as.integer * call->arguments[2].as.real);
  }
  return 0;
}

/* The size of its result depends on data, so it brings its own memory. */
static int32_t positives(void* context, aotc_operator_call* call) {
  (void)context;
  struct Kept {
    int64_t count;
    float elements[kCount];
  }* kept = calloc(1, sizeof(*kept));
  const float* x = call->arguments[0].as.tensor.data;
  for (int i = 0; i < kCount; ++i) {
    if (x[i] > 0) kept->elements[kept->count++] = x[i];
  }
  aotc_result* result = &call->results[0];
  result->value.as.tensor.data = kept->elements;
  result->value.as.tensor.shape = &kept->count;
  result->value.as.tensor.strides = NULL;
  result->owner = kept;
  result->release = free;
  return 0;
}

static const char* find(void* context, const char* name, aotc_operator* found) {
  (void)context;
  if (strcmp(name, "host.duplicate.default") == 0) {
    found->call = duplicate;
    found->schema = "host::duplicate(Tensor x) -> Tensor";
  } else if (strcmp(name, "host.shift_.default") == 0) {
    found->call = shift;
    found->schema =
        "host::shift_(Tensor(a!) x, int[2] steps, float unit=0.5, str why='too big') -> ()";
  } else if (strcmp(name, "host.positives.default") == 0) {
    found->call = positives;
    found->schema = "host::positives(Tensor x) -> Tensor";
  } else {
    return "this service lacks it";
  }
  return NULL;
}

static void check(aotc_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", aotc_error_message(error));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2 + kCount) return 2;
  const aotc_load_options options = {.struct_bytes = sizeof(options), .find_operator = find};
  aotc_model* model = NULL;
  check(aotc_model_load(argv[1], &options, &model));

  float x[kCount];
  for (int i = 0; i < kCount; ++i) x[i] = strtof(argv[2 + i], NULL);
  const int64_t shape[] = {kCount};
  const aotc_argument input = {
      .tensor = {x, {AOTC_CPU, 0}, 1, {AOTC_FLOAT, 32, 1}, shape, NULL, 0}};
  /* On a GPU, later calls would be replayed from a graph. */
  for (int repeat = 0; repeat < 3; ++repeat) {
    aotc_buffer* output = NULL;
    check(aotc_model_run(model, &input, 1, NULL, &output, 1));
    const aotc_tensor* y = aotc_buffer_tensor(output);
    for (int64_t i = 0; i < y->shape[0]; ++i) printf("%g ", ((const float*)y->data)[i]);
    printf("\n");
    aotc_buffer_free(output);
    x[0] += 1;
  }
  aotc_model_free(model);
  return 0;
}
