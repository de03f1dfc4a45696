#include "tools/request_stack.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/onnx/onnx_notes.h"
#include "ir/dtype.h"
#include "schedule/request_loop.h"

namespace skewline {
namespace {

/// With each element `shift` places earlier, which keeps indices and masks valid.
Tensor rotated(const Tensor& tensor, int64_t shift) {
  if (tensor.size() == 0 || !is_byte_sized(tensor.dtype())) return tensor;
  Tensor result(tensor.dtype(), tensor.shape());
  const auto bytes = tensor.bytes();
  const auto skipped = static_cast<int64_t>(shift % tensor.size() * element_size(tensor.dtype()));
  std::ranges::rotate_copy(bytes, bytes.begin() + skipped, result.mutable_bytes().begin());
  return result;
}

Tensor stacked(const std::string& name, const std::vector<Tensor>& rows) {
  const Tensor& first = rows.front();
  Sizes shape = first.shape();
  shape.insert(shape.begin(), std::ssize(rows));
  if (std::ranges::any_of(rows, [&](const Tensor& row) { return row.shape() != first.shape(); }))
    fail("'{}' changes its shape from request to request, so a pipeline cannot stack it", name);
  if (first.dtype() == DType::String) {
    std::vector<std::string> words;
    for (const Tensor& row : rows) std::ranges::copy(row.strings(), std::back_inserter(words));
    return Tensor::of_strings(std::move(shape), std::move(words));
  }
  if (!is_byte_sized(first.dtype())) fail("cannot stack '{}', whose elements are less than a byte", name);
  Tensor result(first.dtype(), std::move(shape));
  auto end = result.mutable_bytes().begin();
  for (const Tensor& row : rows) end = std::ranges::copy(row.bytes(), end).out;
  return result;
}

}  // namespace

bool is_exported_pipeline(const Module& module) {
  const auto counts_requests = [](const Port& port) {
    const std::string* name = port.declared.rank() > 0 ? port.declared.dim(0).name() : nullptr;
    return name && *name == kRequestsAxis;
  };
  return std::ranges::any_of(module.graph->input_ports(), counts_requests) ||
         std::ranges::any_of(module.graph->output_ports(), counts_requests);
}

RequestStack::RequestStack(const Module& pipeline) : carries_(carried_states(*pipeline.graph)) {
  // Where the stages have been inlined, their number is lost.
  constexpr int64_t kUsualStages = 4;
  stages_ = std::ranges::count_if(
      pipeline.functions, [](const Function& function) { return function.name.starts_with("stage"); });
  if (stages_ == 0) stages_ = kUsualStages;
  for (const Port& port : pipeline.graph->input_ports()) {
    if (!port.fallback) stacked_inputs_.insert(port.name);
  }
  for (const auto& [output, input] : carries_) stacked_inputs_.erase(input);
}

/// Only the largest inputs vary, since small ones tend to be settings and sizes.
Feed RequestStack::varied(Feed feed, int64_t shift) const {
  int64_t largest = 0;
  for (const std::string& name : stacked_inputs_) largest = std::max(largest, feed.at(name).tensor().size());
  for (const std::string& name : stacked_inputs_) {
    if (Datum& datum = feed.at(name); datum.tensor().size() == largest)
      datum = rotated(datum.tensor(), shift);
  }
  return feed;
}

bool RequestStack::can_follow(const NamedResults& results, const NamedResults& first) const {
  return std::ranges::equal(results, first, [&](const auto& a, const auto& b) {
    return carries_.contains(a.first) || a.second.tensor().shape() == b.second.tensor().shape();
  });
}

RequestStack::Case RequestStack::make_case(const Feed& feed, int64_t count,
                                           FunctionRef<NamedResults(const Feed&)> run_model) const {
  std::vector<Feed> requests{feed};
  std::vector<NamedResults> results{run_model(feed)};
  for (Feed plain = feed; std::ssize(requests) < count;) {
    for (const auto& [name, datum] : results.back()) {
      if (carries_.contains(name)) plain[carries_.at(name)] = datum;
    }
    requests.push_back(varied(plain, std::ssize(requests)));
    try {
      if (can_follow(results.emplace_back(run_model(requests.back())), results.front())) continue;
      results.pop_back();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the request is repeated as it was given.
    }
    results.push_back(run_model(requests.back() = plain));
  }

  Case made{feed, results.back()};
  for (const std::string& name : stacked_inputs_) {
    std::vector<Tensor> rows;
    for (const Feed& request : requests) rows.push_back(request.at(name).tensor());
    made.inputs[name] = stacked(name, rows);
  }
  for (size_t index = 0; index < made.outputs.size(); ++index) {
    auto& [name, datum] = made.outputs[index];
    if (carries_.contains(name)) continue;
    std::vector<Tensor> rows;
    for (const NamedResults& result : results) rows.push_back(result[index].second.tensor());
    datum = stacked(name, rows);
  }
  return made;
}

}  // namespace skewline
