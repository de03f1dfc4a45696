#pragma once

#include "formats/compiled/records.h"
#include "ir/graph.h"

// A graph of the IR as it is, with its internal operators, placements and facts, so that reading it needs no
// inference. A size that is a formula becomes an anonymous one, which equals the same others as before.
namespace skewline::compiled {

/// Returns the tensors whose elements are left for the caller to keep: one for each storage.
std::vector<Tensor> put_graph(const Graph& graph, RecordWriter& writer);

/// `tensors` stand for those that `put_graph` returned. Throws unless the result is a sound graph.
std::unique_ptr<Graph> get_graph(RecordReader& reader, std::span<const Tensor> tensors);

}  // namespace skewline::compiled
