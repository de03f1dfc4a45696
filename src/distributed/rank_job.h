#pragma once

#include "distributed/communicator.h"
#include "planner/device_layout.h"

// What the ranks of a job settle among themselves before they plan.
namespace skewline {

/// Hashes all the elements of a tensor, and gives back the pages of its file as it goes.
std::string digest_of(const Tensor& tensor);

/// Hashes the graph and all the weights of a model.
std::string digest_of(const ModelSource& model);

/// Throws on every rank, naming `what`, unless all give the same text.
void require_same(Communicator& ranks, std::string_view what, const std::string& own);

/// Ranks that may run on the same cores share them out, unless they are told how many to take.
int threads_of_this_rank(Communicator& ranks, int asked);

/// Throws on every rank unless all have the same release, model and options. Threads and memory may differ.
void require_same_job(Communicator& ranks, const std::string& model_digest, const SessionOptions& options);

/// A device for each rank, with its threads and its measured speed. `given_stages` is how many parts the
/// model is in already, or 0.
DeviceLayout lay_out_ranks(Communicator& ranks, const SessionOptions& options, double flops_of_a_core,
                           int given_stages);

}  // namespace skewline
