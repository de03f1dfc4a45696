#include "schedule/node_maker.h"

#include "base/text.h"
#include "ir/elements.h"

namespace skewline {

Value* NodeMaker::op(std::string type, const std::vector<Value*>& inputs, Attributes attributes) {
  Node& node = graph_.add_node(
      {.type = std::move(type), .version = opset_, .attributes = std::move(attributes)}, inputs);
  node.output()->name = lower_case(node.type);
  return node.output();
}

Value* NodeMaker::integer(int64_t value) {
  return graph_.add_constant(Tensor::of<int64_t>({}, {value}), text("integer{}", value));
}

Value* NodeMaker::copy(Value* value) {
  Value* result = op("Identity", {value});
  result->set_facts({static_cast<const Type&>(*value)});
  result->name = value->name;
  return result;
}

Value* NodeMaker::with_leading_axis(Value* value) {
  constexpr int kAxesAsInputSince = 13;
  return opset_ < kAxesAsInputSince ? op("Unsqueeze", {value}, {{"axes", Ints{0}}})
                                    : op("Unsqueeze", {value, graph_.add_constant(int64_list({0}), "axes")});
}

Node& NodeMaker::loop(Value* trips, const std::vector<Value*>& states, size_t scan_outputs) {
  std::vector<Value*> inputs{trips, nullptr};
  inputs.insert(inputs.end(), states.begin(), states.end());
  Node& node = graph_.add_node({.type = "Loop", .version = opset_}, inputs, states.size() + scan_outputs);
  for (Value* result : node.outputs()) result->name = "loop";
  Graph& body = node.add_subgraph("body");
  const Type flag{DType::Bool, Shape()};
  body.add_input({"iteration", {DType::Int64, Shape()}});
  body.add_output({"goes_on", flag}, body.add_input({"is_running", flag}));
  return node;
}

}  // namespace skewline
