#include "autodiff/rules/layers/scan.h"

#include "base/fail.h"

namespace skewline::train {
namespace {

void list_courses(Attributes& attributes, std::string_view side, const std::vector<Course>& courses) {
  Ints axes;
  Ints directions;
  for (const Course& course : courses) {
    axes.push_back(course.axis);
    directions.push_back(course.is_reversed ? 1 : 0);
  }
  if (courses.empty()) return;
  attributes.set(text("scan_{}_axes", side), axes);
  attributes.set(text("scan_{}_directions", side), directions);
}

}  // namespace

Port port_for(std::string name, const Type& type) {
  Port port{std::move(name), type};
  if (!type.shape) return port;
  for (Dim& size : *port.declared.shape) size = size.is_constant() ? size : Dim::unknown();
  return port;
}

std::vector<Term> scan(const std::vector<Term>& states, const std::vector<Scanned>& inputs,
                       const std::vector<Course>& outputs,
                       FunctionRef<std::vector<Term>(const std::vector<Term>&)> step) {
  const Scanned& first = inputs.front();
  Builder& builder = *first.rows.builder;
  std::vector<Value*> operands;
  std::vector<Type> types;
  std::vector<Course> courses;
  for (const Term& state : states) types.push_back(*operands.emplace_back(state.value));
  for (const auto& [rows, course] : inputs) {
    Shape& shape = *types.emplace_back(*operands.emplace_back(rows.value)).shape;
    shape.erase(shape.begin() + course.axis);
    courses.push_back(course);
  }
  Operator scan{.type = "Scan",
                .version = builder.opset(),
                .attributes = {{"num_scan_inputs", int64_t{std::ssize(inputs)}}}};
  list_courses(scan.attributes, "input", courses);
  list_courses(scan.attributes, "output", outputs);
  Node& node = builder.root().graph().add_node(std::move(scan), operands, states.size() + outputs.size());

  Graph& body = node.add_subgraph("body");
  body.name = "step";
  const Appendix inside(body, builder.opset());
  std::vector<Term> arguments;
  for (const Type& type : types) {
    arguments.push_back(inside(body.add_input(port_for(text("taken_{}", arguments.size()), type))));
    arguments.back()->set_facts({type});
  }
  const std::vector<Term> given = step(arguments);
  for (size_t index = 0; index < given.size(); ++index)
    body.add_output(port_for(text("given_{}", index), *given[index].value), given[index].value);
  body.sort();
  builder.adopt(node);

  // Inference lets no size leave a body, but here all trips have the same.
  std::vector<Term> results;
  for (size_t index = 0; index < given.size(); ++index) {
    const Term result = results.emplace_back(first.rows.with(node.output(index)));
    result->shape = index < states.size() ? states[index]->shape : given[index]->shape;
    if (index < states.size()) continue;
    result->shape->insert(result->shape->begin() + outputs[index - states.size()].axis,
                          first.rows->dim(first.course.axis));
  }
  return results;
}

}  // namespace skewline::train
