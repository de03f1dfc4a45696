#pragma once

#include "formats/connections.h"
#include "partition/splitter.h"

namespace skewline {

/// The partition's groups, or one empty group if it has none: there is always a part.
std::vector<Partition::Group> groups_to_write(const Partition& partition);

/// `file` is the model's name, after which its parts are called. Their inputs and outputs are left empty.
SplitReport report_on(const std::string& file, const Partition& partition, const Assignment& assignment);

Connections connections_of(Connections::Model source, const SplitReport& report);

}  // namespace skewline
