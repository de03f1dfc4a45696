#include "c_api/boundary.h"

namespace skewline::c_api {

/// A session's inputs or outputs, laid out for C. Their texts stay the session's.
class ValueInfos {
 public:
  explicit ValueInfos(const std::vector<ValueInfo>& values) : shapes_(values.size()), names_(values.size()) {
    for (size_t index = 0; index < values.size(); ++index) {
      const ValueInfo& value = values[index];
      for (size_t axis = 0; value.shape && axis < value.shape->size(); ++axis) {
        const auto* size = std::get_if<int64_t>(&(*value.shape)[axis]);
        const auto* name = std::get_if<std::string>(&(*value.shape)[axis]);
        shapes_[index].push_back(size ? *size : -1);
        names_[index].push_back(name ? name->c_str() : nullptr);
      }
      infos_.push_back({value.name.c_str(), static_cast<SkewlineType>(value.dtype),
                        value.shape ? static_cast<int32_t>(value.shape->size()) : -1, shapes_[index].data(),
                        names_[index].data(), value.has_default});
    }
  }

  const SkewlineValueInfo* at(size_t index) const { return index < infos_.size() ? &infos_[index] : nullptr; }

 private:
  std::vector<Sizes> shapes_;
  std::vector<std::vector<const char*>> names_;
  std::vector<SkewlineValueInfo> infos_;
};

}  // namespace skewline::c_api

struct SkewlineSession {
  skewline::Session session;
  skewline::c_api::ValueInfos inputs{session.inputs()};
  skewline::c_api::ValueInfos outputs{session.outputs()};
};

SkewlineError* skewline_session_open(const char* path, const char* const* options,
                                     SkewlineSession** session) {
  using namespace skewline;
  return c_api::create(session, [&] {
    return Session(std::filesystem::path(c_api::required(path, "path")), c_api::session_options(options));
  });
}

SkewlineError* skewline_session_open_bytes(const void* model, size_t byte_size, const char* const* options,
                                           SkewlineSession** session) {
  using namespace skewline;
  return c_api::create(session, [&] {
    const std::span<const char> bytes = c_api::required(static_cast<const char*>(model), byte_size, "model");
    return Session(ModelBytes{{bytes.begin(), bytes.end()}}, c_api::session_options(options));
  });
}

void skewline_session_free(SkewlineSession* session) { delete session; }

size_t skewline_session_input_count(const SkewlineSession* session) {
  return session->session.inputs().size();
}
size_t skewline_session_output_count(const SkewlineSession* session) {
  return session->session.outputs().size();
}

const SkewlineValueInfo* skewline_session_input(const SkewlineSession* session, size_t index) {
  return session->inputs.at(index);
}

const SkewlineValueInfo* skewline_session_output(const SkewlineSession* session, size_t index) {
  return session->outputs.at(index);
}

SkewlineError* skewline_session_run(SkewlineSession* session, const char* const* names,
                                    SkewlineTensor* const* inputs, size_t input_count,
                                    SkewlineTensor** outputs, size_t output_count) {
  using namespace skewline;
  using c_api::required;
  return c_api::error_of([&] {
    const std::span<SkewlineTensor*> places = required(outputs, output_count, "outputs");
    std::ranges::fill(places, nullptr);
    if (const size_t count = skewline_session_output_count(required(session, "session"));
        count != output_count)
      fail<InputError>("the model has {} outputs, but there are places for {}", count, output_count);
    const Results results = session->session.run(c_api::feed_of(names, inputs, input_count));
    std::vector<std::unique_ptr<SkewlineTensor>> tensors;
    for (const Datum& result : results)
      tensors.push_back(
          result.kind() == Datum::Kind::Tensor ? std::make_unique<SkewlineTensor>(result.tensor()) : nullptr);
    for (size_t index = 0; index < tensors.size(); ++index) places[index] = tensors[index].release();
  });
}
