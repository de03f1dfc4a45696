#pragma once

#include "generation/decoder.h"
#include "generation/decoders/paging.h"

// The two ways to run a decoder. `cache_bytes` bounds the caches of all users, unless it is 0.
namespace skewline::generation {

/// All users share each step, and their caches grow in place.
std::unique_ptr<Decoder> open_paged_decoder(const ModelFolder& folder, const PagedModel& model,
                                            SessionOptions options, int64_t cache_bytes);

/// For any graph, and for those with an encoder: each step serves one user, whose caches go in as inputs and
/// come back as outputs.
std::unique_ptr<Decoder> open_plain_decoder(const ModelFolder& folder, const Module& decoder,
                                            const SessionOptions& options, int64_t cache_bytes);

/// The values of an input whose role is `Ids` or `Positions`.
Tensor token_list(const ValueInfo& input, const std::vector<int64_t>& values);

}  // namespace skewline::generation
