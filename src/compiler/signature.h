#pragma once

#include <map>
#include <string>
#include <vector>

#include <set>

#include "ir/graph.h"
#include "skewline/session.h"

namespace skewline {

using NamedSizes = std::map<std::string, int64_t>;

bool fits(const Datum& datum, const Type& type);
/// "float32[2, 3]", or "a sequence".
std::string describe(const Datum& datum);

/// The named sizes that can have only one value, since an output that is declared with one has a constant
/// there. Exporters name the width of a cache's heads, which no request can choose.
NamedSizes forced_sizes(const Graph& graph);

/// What a model takes and returns.
class Signature {
 public:
  explicit Signature(const Graph& graph);

  const std::vector<ValueInfo>& inputs() const { return inputs_; }
  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  /// With every size that is not fixed named, the unnamed ones as "x[0]".
  const std::vector<Port>& ports() const { return ports_; }

  /// A request may then leave the input out, and `bind` gives nothing in its place.
  void carry(size_t input) { carried_.insert(input); }

  /// The inputs in the model's order, with defaults filled in. Throws an InputError that says what was
  /// expected and what came.
  std::vector<Datum> bind(const Feed& feed) const;

  /// The named sizes that bound inputs have.
  NamedSizes sizes_of(const std::vector<Datum>& inputs) const;

  /// The hints, then for other named sizes 1 on a leading axis and `other` elsewhere. Throws an OptionError
  /// on a hint that names no size.
  NamedSizes typical_sizes(const NamedSizes& hints, int64_t leading = 1, int64_t other = 128) const;

 private:
  [[noreturn]] void refuse_name(const std::string& name) const;

  std::vector<Port> ports_;
  std::vector<ValueInfo> inputs_;
  std::vector<ValueInfo> outputs_;
  std::set<size_t> carried_;
};

}  // namespace skewline
