#pragma once

#include <functional>
#include <future>
#include <optional>

#include "runtime/request.h"

namespace skewline {

/// Overlaps IO with compute. `submit_next` runs on a thread of its own until it returns nothing, at most
/// `depth` requests ahead of `deliver`, which runs on this one. What either throws, `deliver` gets in
/// its turn; what `deliver` throws is thrown once the requests behind it have drained.
void stream(const std::function<std::optional<std::future<Values>>()>& submit_next,
            const std::function<void(std::future<Values>)>& deliver, size_t depth);

}  // namespace skewline
