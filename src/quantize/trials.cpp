#include "quantize/trials.h"

#include <cmath>

#include "base/fail.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ir/elements.h"

namespace skewline::quantizer {
namespace {

/// Sums of squares over one output of many requests.
struct Distance {
  double difference = 0;
  double norm = 0;
  bool has_floats = false;

  void add(const Datum& got, const Datum& wanted) {
    if (got.kind() != wanted.kind() || got.items().size() != wanted.items().size()) {
      difference = INFINITY;
    } else if (got.kind() == Datum::Kind::Tensor) {
      add_tensors(got.tensor(), wanted.tensor());
    } else {
      // The keys of a map are no results.
      for (size_t index = got.kind() == Datum::Kind::Map ? 1 : 0; index < got.items().size(); ++index)
        add(got.items()[index], wanted.items()[index]);
    }
  }

  void add_tensors(const Tensor& got, const Tensor& wanted) {
    has_floats |= is_float(wanted.dtype());
    if (got.shape() != wanted.shape()) {
      difference = INFINITY;
    } else if (wanted.dtype() == DType::Float32) {
      add_numbers(got.data<float>(), wanted.data<float>());
    } else if (const auto numbers = numbers_of(wanted)) {
      add_numbers(numbers_of(got).value(), *numbers);
    }
  }

  template <class Numbers>
  void add_numbers(const Numbers& got, const Numbers& wanted) {
    for (size_t index = 0; index < wanted.size(); ++index) {
      const double ours = got[index];
      const double theirs = wanted[index];
      if (std::isfinite(ours) && std::isfinite(theirs)) {
        difference += (ours - theirs) * (ours - theirs);
        norm += theirs * theirs;
      } else if (ours != theirs && !(std::isnan(ours) && std::isnan(theirs))) {
        difference = INFINITY;
      }
    }
  }

  double relative() const { return difference == 0 ? 0 : std::sqrt(difference / norm); }
};

bool is_finite(std::span<const float> elements) {
  int faults = 0;
  for (const float x : elements) faults |= static_cast<int>(!std::isfinite(x));
  return faults == 0;
}

}  // namespace

void observe(const Module& model, const std::vector<Value*>& values, const Requests& requests, Device& device,
             FunctionRef<void(const std::vector<Tensor>&)> visit) {
  if (values.empty()) return;
  Module watched{.opsets = model.opsets, .ir_version = model.ir_version};
  Copier copier(*watched.graph);
  copier.copy_whole(*model.graph);
  for (Value* value : values) watched.graph->add_output({value->name, {DType::Float32}}, copier[value]);
  const std::unique_ptr<Program> program = compile_for_reference(std::move(watched), device);
  requests.for_each("Calibrating", requests.count(), [&](const std::vector<Datum>& inputs) {
    const std::vector<Datum> results = program->run(inputs);
    std::vector<Tensor> tensors;
    for (const Datum& result : std::span(results).last(values.size())) {
      if (!is_finite(result.tensor().data<float>()))
        fail("the float model gives '{}' a value that is not finite", values[tensors.size()]->name);
      tensors.push_back(result.tensor());
    }
    visit(tensors);
  });
}

Judge::Judge(const Module& model, const Requests& requests, Device& device)
    : model_(model),
      requests_(requests),
      device_(device),
      reference_(compile_for_reference(clone(model), device)) {}

std::map<std::string, double> Judge::errors_of(const Module& quantized, std::string_view activity,
                                               int64_t count) {
  const std::unique_ptr<Program> program = compile_for_reference(clone(quantized), device_);
  const std::vector<Port>& ports = model_.graph->output_ports();
  std::vector<Distance> distances(ports.size());
  requests_.for_each(activity, count, [&](const std::vector<Datum>& inputs) {
    const std::vector<Datum> wanted = reference_->run(inputs);
    const std::vector<Datum> got = program->run(inputs);
    for (size_t index = 0; index < ports.size(); ++index) distances[index].add(got[index], wanted[index]);
  });
  const bool has_floats = std::ranges::any_of(distances, &Distance::has_floats);
  std::map<std::string, double> errors;
  for (size_t index = 0; index < ports.size(); ++index) {
    if (distances[index].has_floats == has_floats) errors[ports[index].name] = distances[index].relative();
  }
  return errors;
}

}  // namespace skewline::quantizer
