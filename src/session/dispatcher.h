#pragma once

#include "base/trace.h"
#include "compiler/signature.h"
#include "device/device.h"
#include "ir/module.h"
#include "skewline/session.h"

namespace skewline {

/// Chooses the plan that each request of a session runs on. It takes inputs that its signature has bound, and
/// `number` is for the trace.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  virtual const Signature& signature() const = 0;
  virtual Results run(std::vector<Datum> inputs, int64_t number) = 0;
  virtual std::future<Results> submit(std::vector<Datum> inputs, int64_t number) = 0;
  virtual std::vector<KernelTime> profile(std::vector<Datum> inputs) = 0;
  /// So many requests keep every stage busy.
  virtual size_t stream_depth() const = 0;
  virtual size_t stage_count() const = 0;
  virtual std::string describe() const = 0;
  virtual void close() = 0;

  virtual bool is_spread() const { return false; }
  virtual int rank() const { return 0; }
};

/// Runs requests on the devices of this process. An `adapted` module stands for the model.
std::shared_ptr<Dispatcher> dispatch_locally(ModelSource model, const SessionOptions& options, Trace& trace,
                                             const Module* adapted = nullptr);

/// Runs requests on the ranks of an MPI job, each of which calls this.
std::shared_ptr<Dispatcher> dispatch_to_ranks(const ModelSource& model, const SessionOptions& options,
                                              Trace& trace, const Module* adapted = nullptr);

}  // namespace skewline
