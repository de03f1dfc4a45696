#pragma once

#include <set>

#include "partition/model_parts.h"
#include "schedule/carry.h"
#include "schedule/decompose_loop.h"

namespace skewline {

/// The name of the leading size that counts requests.
inline constexpr const char* kRequestsAxis = "skewline_requests";

/// A model inside a loop over requests.
struct RequestLoop {
  Module module;
  Node* loop = nullptr;
  Roles roles{};
  bool overlaps_input = false;
  bool overlaps_output = false;
};

/// Makes each group of `stages` a function, and calls those in a loop with explicit loads, stores and copies.
/// Inputs and outputs get a leading axis, but for the carried ones and the inputs with a default. Those named
/// in `overlapped` are loaded or stored on the IO side, and the others just in time.
RequestLoop wrap_in_loop(const Module& source, const ModelParts& parts, const Partition& stages,
                         const std::vector<Carry>& carries, const std::set<std::string>& overlapped);

}  // namespace skewline
