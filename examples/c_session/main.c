// Runs a model on inputs of ones, with 1 for each open size, and prints the start of its first output.

#include <skewline/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(SkewlineError* error) {
  if (!error) return;
  fprintf(stderr, "%s\n", skewline_error_message(error));
  skewline_error_free(error);
  exit(1);
}

/// The tensor only views `*memory`, which must outlive it.
static SkewlineTensor* ones(const SkewlineValueInfo* info, void** memory) {
  const size_t rank = info->rank < 0 ? 0 : (size_t)info->rank;
  int64_t shape[rank + 1];
  size_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) {
    shape[axis] = info->shape[axis] < 0 ? 1 : info->shape[axis];
    count *= (size_t)shape[axis];
  }
  const bool is_integer = info->type == SKEWLINE_INT64;
  const size_t bytes = count * (is_integer ? sizeof(int64_t) : sizeof(float));
  *memory = malloc(bytes);
  for (size_t index = 0; *memory && index < count; ++index) {
    if (is_integer)
      ((int64_t*)*memory)[index] = 1;
    else
      ((float*)*memory)[index] = 1;
  }
  SkewlineTensor* tensor;
  check(skewline_tensor_view(is_integer ? SKEWLINE_INT64 : SKEWLINE_FLOAT32, shape, rank, *memory, bytes,
                             &tensor));
  return tensor;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: c_session MODEL [--OPTION=VALUE...]\n");
    return 2;
  }
  SkewlineSession* session;
  check(skewline_session_open(argv[1], (const char* const*)argv + 2, &session));

  const size_t input_count = skewline_session_input_count(session);
  const size_t output_count = skewline_session_output_count(session);
  const char* names[input_count + 1];
  void* memory[input_count + 1];
  SkewlineTensor* inputs[input_count + 1];
  SkewlineTensor* outputs[output_count + 1];
  for (size_t index = 0; index < input_count; ++index) {
    const SkewlineValueInfo* info = skewline_session_input(session, index);
    names[index] = info->name;
    inputs[index] = ones(info, &memory[index]);
  }
  check(skewline_session_run(session, names, inputs, input_count, outputs, output_count));

  if (output_count > 0 && outputs[0] && skewline_tensor_type(outputs[0]) == SKEWLINE_FLOAT32) {
    const float* values = skewline_tensor_data(outputs[0]);
    printf("%s:", skewline_session_output(session, 0)->name);
    for (size_t index = 0; index < skewline_tensor_size(outputs[0]) && index < 8; ++index)
      printf(" %.4f", values[index]);
    printf("\n");
  }

  for (size_t index = 0; index < output_count; ++index) skewline_tensor_free(outputs[index]);
  for (size_t index = 0; index < input_count; ++index) {
    skewline_tensor_free(inputs[index]);
    free(memory[index]);
  }
  skewline_session_free(session);
  return 0;
}
