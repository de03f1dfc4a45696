// Skewline for C, and for any language that can call C. These functions are in libskewline.so.
//
// A function that can fail returns an error, which the caller frees, or NULL if all went well. What it would
// have made is then NULL. Each `free` accepts NULL. Texts are UTF-8.
#ifndef SKEWLINE_C_API_H
#define SKEWLINE_C_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// Such as "0.1.0".
const char* skewline_version(void);

// Errors

typedef struct SkewlineError SkewlineError;

typedef enum SkewlineErrorKind {  // NOLINT(performance-enum-size)
  SKEWLINE_OTHER_ERROR = 1,
  /// A model cannot be read, or is not valid.
  SKEWLINE_MODEL_ERROR,
  /// A request does not suit the model, or an argument is wrong.
  SKEWLINE_INPUT_ERROR,
  /// An option is malformed, or contradicts another.
  SKEWLINE_OPTION_ERROR,
  SKEWLINE_OUT_OF_MEMORY,
} SkewlineErrorKind;

SkewlineErrorKind skewline_error_kind(const SkewlineError* error);
/// It lives as long as the error.
const char* skewline_error_message(const SkewlineError* error);
void skewline_error_free(SkewlineError* error);

// Tensors

/// A dense array in row-major order. Types narrower than a byte are packed as in ONNX.
typedef struct SkewlineTensor SkewlineTensor;

/// An element type, numbered as in ONNX's TensorProto. The rarer ones have no name here.
typedef int32_t SkewlineType;
enum {  // NOLINT(performance-enum-size)
  SKEWLINE_UNDEFINED = 0,
  SKEWLINE_FLOAT32 = 1,
  SKEWLINE_UINT8 = 2,
  SKEWLINE_INT8 = 3,
  SKEWLINE_UINT16 = 4,
  SKEWLINE_INT16 = 5,
  SKEWLINE_INT32 = 6,
  SKEWLINE_INT64 = 7,
  SKEWLINE_STRING = 8,
  SKEWLINE_BOOL = 9,
  SKEWLINE_FLOAT16 = 10,
  SKEWLINE_FLOAT64 = 11,
  SKEWLINE_UINT32 = 12,
  SKEWLINE_UINT64 = 13,
  SKEWLINE_BFLOAT16 = 16,
};

/// Uses the caller's memory, which must outlive the tensor, and may change between requests. It need not be
/// aligned. `byte_size` must be what the type and the shape take.
SkewlineError* skewline_tensor_view(SkewlineType type, const int64_t* shape, size_t rank, const void* data,
                                    size_t byte_size, SkewlineTensor** tensor);
/// Copies `count` strings.
SkewlineError* skewline_tensor_of_strings(const int64_t* shape, size_t rank, const char* const* strings,
                                          size_t count, SkewlineTensor** tensor);
void skewline_tensor_free(SkewlineTensor* tensor);

// What these point to lives as long as the tensor.
SkewlineType skewline_tensor_type(const SkewlineTensor* tensor);
size_t skewline_tensor_rank(const SkewlineTensor* tensor);
const int64_t* skewline_tensor_shape(const SkewlineTensor* tensor);
/// The number of elements.
size_t skewline_tensor_size(const SkewlineTensor* tensor);
/// NULL for strings.
const void* skewline_tensor_data(const SkewlineTensor* tensor);
size_t skewline_tensor_byte_size(const SkewlineTensor* tensor);
/// NULL unless the tensor has a string at that place. `length` may be NULL.
const char* skewline_tensor_string(const SkewlineTensor* tensor, size_t index, size_t* length);

// Sessions

/// A compiled model. Any number of threads may use one at the same time, and a request that fails leaves it
/// usable.
typedef struct SkewlineSession SkewlineSession;

/// An input or an output, as the model declares it.
typedef struct SkewlineValueInfo {
  const char* name;
  /// SKEWLINE_UNDEFINED unless it is a tensor.
  SkewlineType type;
  /// -1 if it is not declared.
  int32_t rank;
  /// With -1 for a size that is not fixed.
  const int64_t* shape;
  /// For each size, its name or NULL.
  const char* const* size_names;
  /// The model has a value for this input, which a request may replace.
  bool has_default;
} SkewlineValueInfo;

/// `options` is NULL, or a list that ends with NULL of the session options that the commands take, such as
/// "--threads=2".
SkewlineError* skewline_session_open(const char* path, const char* const* options, SkewlineSession** session);
/// The same for a model in memory, which is copied.
SkewlineError* skewline_session_open_bytes(const void* model, size_t byte_size, const char* const* options,
                                           SkewlineSession** session);
/// No request may be running.
void skewline_session_free(SkewlineSession* session);

size_t skewline_session_input_count(const SkewlineSession* session);
size_t skewline_session_output_count(const SkewlineSession* session);
/// NULL past the last. It lives as long as the session.
const SkewlineValueInfo* skewline_session_input(const SkewlineSession* session, size_t index);
const SkewlineValueInfo* skewline_session_output(const SkewlineSession* session, size_t index);

/// Runs one request. `outputs` has a place for each of the model's, and the caller frees them. The place of
/// one that is no tensor stays NULL.
SkewlineError* skewline_session_run(SkewlineSession* session, const char* const* names,
                                    SkewlineTensor* const* inputs, size_t input_count,
                                    SkewlineTensor** outputs, size_t output_count);

// Language models

/// Generates token ids. Any number of threads may use one at the same time, and their steps then run as one
/// batch.
typedef struct SkewlineLanguageModel SkewlineLanguageModel;
/// The tokens that follow one prompt. They are computed in the background, a few ahead of the reader.
typedef struct SkewlineGeneration SkewlineGeneration;

typedef enum SkewlineStopReason {  // NOLINT(performance-enum-size)
  /// There may be tokens to read.
  SKEWLINE_NOT_STOPPED,
  SKEWLINE_STOP_TOKEN,
  SKEWLINE_MAX_TOKENS,
  SKEWLINE_CONTEXT_FULL,
  SKEWLINE_CANCELLED,
  SKEWLINE_FAILED,
} SkewlineStopReason;

/// Opens a folder that onnxruntime-genai's builder or Optimum's exporter wrote, with the options of a
/// session.
SkewlineError* skewline_language_model_open(const char* folder, const char* const* options,
                                            SkewlineLanguageModel** model);
/// Its generations that have not ended fail, and must still be freed.
void skewline_language_model_free(SkewlineLanguageModel* model);

int64_t skewline_language_model_vocabulary_size(const SkewlineLanguageModel* model);
/// The longest sequence, with its prompt.
int64_t skewline_language_model_context_length(const SkewlineLanguageModel* model);

/// Starts a generation, and does not wait. `options` is NULL, or a list that ends with NULL of any of
/// "--max-tokens=N", "--temperature=T", "--top-k=K", "--top-p=P", "--repetition-penalty=R", "--seed=S" and
/// "--stop-tokens=ID,ID". What is not given is as the folder says. The named inputs are for the encoder of a
/// model that has one, and are copied.
SkewlineError* skewline_generation_start(SkewlineLanguageModel* model, const int64_t* prompt, size_t length,
                                         const char* const* options, const char* const* names,
                                         SkewlineTensor* const* inputs, size_t input_count,
                                         SkewlineGeneration** generation);
/// Waits for the next token. After the last, and with an error, it gives -1.
SkewlineError* skewline_generation_next(SkewlineGeneration* generation, int64_t* token);
SkewlineStopReason skewline_generation_stop_reason(const SkewlineGeneration* generation);
/// Any thread may call this.
void skewline_generation_cancel(SkewlineGeneration* generation);
/// Cancels it first.
void skewline_generation_free(SkewlineGeneration* generation);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
