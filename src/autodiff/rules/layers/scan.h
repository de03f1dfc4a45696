#pragma once

#include "autodiff/terms.h"

namespace skewline::train {

/// How the trips of a Scan go through a tensor.
struct Course {
  int64_t axis = 0;
  bool is_reversed = false;
};

struct Scanned {
  Term rows;
  Course course{};
};

/// Adds a Scan. `step` gets the states and a row of each input, as terms of the body, and returns the next
/// states and a row for each of the `outputs`. Returns the last states and those rows, stacked.
std::vector<Term> scan(const std::vector<Term>& states, const std::vector<Scanned>& inputs,
                       const std::vector<Course>& outputs,
                       FunctionRef<std::vector<Term>(const std::vector<Term>&)> step);

/// What a subgraph's port says of a value: its element type, its rank and its constant sizes.
Port port_for(std::string name, const Type& type);

}  // namespace skewline::train
