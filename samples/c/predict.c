/* Calls the compiled samples/mlp.pt2 on two rows of features, and prints their probabilities.
 *
 *   cc predict.c $(aotc config --cflags --libs) -o predict
 */
#include <aotc/aotc.h>
#include <stdio.h>

enum { ROWS = 2, FEATURES = 16 };

static aotc_error* predict(aotc_model* model) {
  float features[ROWS * FEATURES];
  for (int i = 0; i < ROWS * FEATURES; ++i) features[i] = (float)i / FEATURES - 1;

  const int64_t shape[] = {ROWS, FEATURES};
  const aotc_argument input = {
      .name = "features",
      .tensor = {.data = features,
                 .device = {AOTC_CPU, 0},
                 .ndim = 2,
                 .dtype = {AOTC_FLOAT, 32, 1},
                 .shape = shape},
  };
  aotc_buffer* output;
  aotc_error* error = aotc_model_run(model, &input, 1, NULL, &output, 1);
  if (error) return error;

  const aotc_tensor* result = aotc_buffer_tensor(output);
  const float* values = result->data;
  printf("probabilities:");
  for (int64_t row = 0; row < result->shape[0]; ++row) {
    for (int64_t column = 0; column < result->shape[1]; ++column) {
      printf(" %g", values[row * result->strides[0] + column * result->strides[1]]);
    }
  }
  printf("\n");
  aotc_buffer_free(output);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: predict MODEL.so\n");
    return 2;
  }
  aotc_model* model = NULL;
  aotc_error* error = aotc_model_load(argv[1], NULL, &model);
  if (!error) error = predict(model);
  aotc_model_free(model);
  if (!error) return 0;

  fprintf(stderr, "error: %s\n", aotc_error_message(error));
  aotc_error_free(error);
  return 1;
}
