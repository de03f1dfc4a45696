#pragma once

#include <string>
#include <unordered_set>

#include "base/function_ref.h"
#include "ir/module.h"

namespace onnx {
class GraphProto;
}

// Annotations are the parts of a model that the IR does not model, and that speak of tensors by name:
// quantization annotations, training_info, and the sharding of nodes. A rewrite must keep them true, or
// refuse.
namespace skewline {

/// The names of the tensors that annotations say something of. `graph` is the main graph, or nested in it.
std::unordered_set<std::string> annotated_tensors(const Module& module, const Graph& graph);

bool has_training_info(const Module& module);
void drop_training_info(Module& module);

/// Throws a ModelError if the model has training_info. `action` is what cannot be done then.
void refuse_training_info(const Module& module, std::string_view action);
/// The same, for any annotation.
void refuse_annotations(const Module& module, std::string_view action);

/// Adds the quantization annotations of one graph to those of another.
void copy_annotations(const Graph& source, Graph& target);

/// Only annotations may use a constant, such as an annotation's scale, so rewrites would drop it. The reader
/// calls this, which puts a copy of each with the annotations.
void stash_annotated_constants(Module& module);

/// For the writer, whose `proto` holds only the graph's annotations so far. It drops the annotations of
/// tensors that the graph lacks, and keeps those stashed constants that are needed and gone.
void settle_annotations(const Module& module, onnx::GraphProto& proto,
                        FunctionRef<bool(const std::string&)> is_defined);

}  // namespace skewline
