#pragma once

#include "partition/dataflow/constant_work.h"
#include "partition/split_report.h"

namespace skewline {

/// A model of a format that only its dataflow is known of here. Its nodes are in an order that can be run.
struct ForeignModel {
  std::string file;
  Dataflow flow;
  std::vector<bool> is_repeatable;
  Interface interface;
};

struct ForeignSplit {
  std::vector<PartContents> parts;
  SplitReport report;
  Connections connections;
};

/// Decides all that `split` does for an ONNX model. The caller copies the nodes.
ForeignSplit split_foreign(ForeignModel model, const SplitOptions& options);

}  // namespace skewline
