#include "plugin/fused_node.h"

#include <map>

#include "base/fail.h"
#include "compiler/signature.h"
#include "plugin/host_graph.h"

namespace skewline::plugin {
namespace {

std::vector<std::string> port_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

std::vector<size_t> places_among(const std::vector<std::string>& wanted,
                                 const std::vector<std::string>& all) {
  std::vector<size_t> places;
  for (const std::string& name : wanted) {
    places.push_back(std::ranges::find(all, name) - all.begin());
    if (places.back() == all.size())
      fail("ONNX Runtime has fused other nodes around '{}' than were claimed", name);
  }
  return places;
}

bool all_fit(std::span<const Datum> inputs, std::span<const Type> types) {
  std::map<std::string_view, int64_t> sizes;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!fits(inputs[index], types[index])) return false;
    for (int axis = 0; axis < types[index].rank(); ++axis) {
      const std::string* name = types[index].dim(axis).name();
      const int64_t size = inputs[index].tensor().shape()[axis];
      if (name && sizes.try_emplace(*name, size).first->second != size) return false;
    }
  }
  return true;
}

/// It keeps the fixed sizes that the tensor has, and no name.
Type loosened_to_fit(const Tensor& tensor, const Type& type) {
  Shape shape(tensor.shape().size(), Dim::unknown());
  for (int axis = 0; axis < type.rank() && type.rank() == std::ssize(shape); ++axis) {
    if (type.dim(axis) == tensor.shape()[axis]) shape[axis] = type.dim(axis);
  }
  return {tensor.dtype(), std::move(shape)};
}

}  // namespace

FusedNode::FusedNode(const Host& host, const OrtNode* node, Claim claim, std::shared_ptr<Workshop> workshop)
    : OrtNodeComputeInfo{},
      host_(host),
      workshop_(std::move(workshop)),
      source_(std::move(claim.source)),
      input_places_(places_among(port_names(source_.graph->input_ports()), input_names(host, node))),
      output_places_(places_among(output_names(host, node), port_names(source_.graph->output_ports()))) {
  ort_version_supported = ORT_API_VERSION;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* info, void*, OrtKernelContext* context) {
    auto& self = *static_cast<FusedNode*>(info);
    return self.host_.status_of([&] { self.compute(context); });
  };
  add_variant(input_types(source_), std::move(claim.lowered));
}

void FusedNode::add_variant(std::vector<Type> inputs, Module lowered) {
  variants_.push_back(
      {std::move(inputs), cpu_backend().compile(std::move(lowered), workshop_->device, workshop_->weights)});
}

Program& FusedNode::program_for(std::span<const Datum> inputs) {
  for (const Variant& variant : variants_) {
    if (all_fit(inputs, variant.inputs)) return *variant.program;
  }
  std::vector<Type> types = input_types(source_);
  for (size_t index = 0; index < types.size(); ++index)
    types[index] = loosened_to_fit(inputs[index].tensor(), types[index]);
  add_variant(types, lower_for(source_, types));
  return *variants_.back().program;
}

void FusedNode::compute(OrtKernelContext* context) {
  std::vector<Datum> inputs;
  inputs.reserve(input_places_.size());
  for (const size_t place : input_places_)
    inputs.emplace_back(
        host_.view(host_.get<const OrtValue*>(&OrtApi::KernelContext_GetInput, context, place)));
  const std::scoped_lock lock(workshop_->mutex);
  const std::vector<Datum> results = program_for(inputs).run(inputs);
  if (workshop_->shares_cores) workshop_->device.pool().park();
  for (size_t index = 0; index < output_places_.size(); ++index) {
    const Tensor& result = results[output_places_[index]].tensor();
    auto* output = host_.get<OrtValue*>(&OrtApi::KernelContext_GetOutput, context, index,
                                        result.shape().data(), result.shape().size());
    if (host_.view(output).dtype() != result.dtype())
      fail("ONNX Runtime expects another type than {} for '{}'", name_of(result.dtype()),
           source_.graph->output_ports()[output_places_[index]].name);
    std::ranges::copy(result.bytes(),
                      static_cast<std::byte*>(host_.get<void*>(&OrtApi::GetTensorMutableData, output)));
  }
}

}  // namespace skewline::plugin
