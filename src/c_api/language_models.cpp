#include "c_api/boundary.h"

struct SkewlineLanguageModel {
  skewline::LanguageModel model;
};

struct SkewlineGeneration {
  skewline::Generation generation;
};

SkewlineError* skewline_language_model_open(const char* folder, const char* const* options,
                                            SkewlineLanguageModel** model) {
  using namespace skewline;
  return c_api::create(model, [&] {
    return LanguageModel(c_api::required(folder, "folder"), c_api::session_options(options));
  });
}

void skewline_language_model_free(SkewlineLanguageModel* model) { delete model; }

int64_t skewline_language_model_vocabulary_size(const SkewlineLanguageModel* model) {
  return model->model.vocabulary_size();
}

int64_t skewline_language_model_context_length(const SkewlineLanguageModel* model) {
  return model->model.context_length();
}

SkewlineError* skewline_generation_start(SkewlineLanguageModel* model, const int64_t* prompt, size_t length,
                                         const char* const* options, const char* const* names,
                                         SkewlineTensor* const* inputs, size_t input_count,
                                         SkewlineGeneration** generation) {
  using namespace skewline;
  return c_api::create(generation, [&] {
    GenerationOptions parsed = c_api::generation_options(options);
    parsed.inputs = c_api::feed_of(names, inputs, input_count);
    return c_api::required(model, "model")->model.generate(c_api::required(prompt, length, "prompt"), parsed);
  });
}

SkewlineError* skewline_generation_next(SkewlineGeneration* generation, int64_t* token) {
  using skewline::c_api::required;
  return skewline::c_api::error_of([&] {
    *required(token, "token") = -1;
    *token = required(generation, "generation")->generation.next().value_or(-1);
  });
}

SkewlineStopReason skewline_generation_stop_reason(const SkewlineGeneration* generation) {
  static_assert(SKEWLINE_FAILED == static_cast<int>(skewline::StopReason::Failed));
  return static_cast<SkewlineStopReason>(generation->generation.stop_reason());
}

void skewline_generation_cancel(SkewlineGeneration* generation) { generation->generation.cancel(); }
void skewline_generation_free(SkewlineGeneration* generation) { delete generation; }
