#pragma once

#include "session/dispatcher.h"

namespace skewline::generation {

/// Runs a module that was adapted in memory, as a `Session` runs a file.
class ModelRunner {
 public:
  /// The module has been checked, and stands for the model in `file`. Without one, that is run as it is.
  ModelRunner(const std::filesystem::path& file, const Module* module, const SessionOptions& options);

  const std::vector<ValueInfo>& inputs() const { return dispatcher_->signature().inputs(); }
  const std::vector<ValueInfo>& outputs() const { return dispatcher_->signature().outputs(); }
  std::vector<Datum> bind(const Feed& feed) const { return dispatcher_->signature().bind(feed); }

  Results run(const Feed& feed) { return dispatcher_->run(bind(feed), requests_++); }
  std::future<Results> submit(const Feed& feed) { return dispatcher_->submit(bind(feed), requests_++); }

  size_t stage_count() const { return dispatcher_->stage_count(); }
  int rank() const { return dispatcher_->rank(); }
  std::string describe() const { return dispatcher_->describe(); }
  void close() { dispatcher_->close(); }

 private:
  Trace trace_;
  int64_t requests_ = 0;
  std::shared_ptr<Dispatcher> dispatcher_;
};

}  // namespace skewline::generation
