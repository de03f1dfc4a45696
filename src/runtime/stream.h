#pragma once

#include <functional>
#include <future>
#include <optional>

#include "runtime/pipeline.h"

namespace skewline {

/// Overlaps IO with compute. `submit_next` runs on a thread of its own until it returns nothing, at most
/// `depth` requests ahead of `deliver`, which runs on this one. What either throws, `deliver` gets in
/// its turn; what `deliver` throws is thrown once the requests behind it have drained.
void stream(const std::function<std::optional<std::future<Pipeline::Values>>()>& submit_next,
            const std::function<void(std::future<Pipeline::Values>)>& deliver, size_t depth);

std::future<Pipeline::Values> failed(const std::exception_ptr& failure);

}  // namespace skewline
