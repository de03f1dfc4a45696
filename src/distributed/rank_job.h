#pragma once

#include "distributed/ranks.h"
#include "planner/device_layout.h"

// What the ranks of a job settle among themselves before they plan.
namespace skewline {

/// Equal for equal models. It covers the graph and small weights whole, and samples the large ones, since a
/// rank does not read the weights of others.
std::string digest_of(const ModelSource& model);

/// Throws on every rank, naming `what`, unless all give the same text.
void require_same(Ranks& ranks, std::string_view what, const std::string& own);

/// Ranks that may run on the same cores share them out, unless they are told how many to take.
int threads_of_this_rank(Ranks& ranks, int asked);

/// Throws on every rank unless all have the same release, model and options. Threads and memory may differ.
void require_same_job(Ranks& ranks, const std::string& model_digest, const SessionOptions& options);

/// A device for each rank, with its threads and its measured speed. `given_stages` is how many parts the
/// model is in already, or 0.
DeviceLayout lay_out_ranks(Ranks& ranks, const SessionOptions& options, int given_stages);

}  // namespace skewline
