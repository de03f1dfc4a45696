#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ops/evaluator.h"

namespace skewline {

/// What one request has shown of a graph's inputs, and of the values that a `SizeTable` had questions about.
using Observations = std::unordered_map<const Value*, Facts>;

/// A place from which on sizes or work cannot be told.
struct Loss {
  enum class Cause : uint8_t {
    /// An input declares no rank.
    Rank,
    /// A size follows from the elements of a tensor.
    Values,
    /// So does the number of a loop's trips.
    Trips,
    /// A loop carries a value whose shape changes from trip to trip.
    Growth,
    /// The meaning of a node is not known, and so the sizes of its results.
    Operator,
    /// The same where the sizes are known, which leaves only its work open.
    Work,
    /// A node cannot take the sizes that reach it.
    Misfit,
  };

  Cause cause;
  /// A node or an input, as messages name it. For a misfit, the whole complaint.
  std::string place;
};

/// The sizes of a graph's values in one request. Inference runs again with numbers for the named sizes, and
/// computes the small tensors on the way, so it follows any arithmetic on shapes.
class SizeTable {
 public:
  /// Something that only running a request can tell of the main graph.
  struct Question {
    enum class Topic : uint8_t {
      Shape,
      Elements,
      /// The value is the counter in a loop's body, and the answer is the number that it ends at.
      Trips,
    };

    Value* value;
    Topic topic;
  };

  /// The graph must stay as it is while the table is in use. `size_of` gives the named sizes, and -1 for a
  /// name that it does not know.
  SizeTable(const Graph& graph, FunctionRef<int64_t(const std::string&)> size_of, const Evaluator& evaluator,
            const Observations& observed);

  /// A size that is still not known is anonymous.
  const Facts& operator[](const Value& value) const;

  /// How often a subgraph runs for each run of its node. A branch that may be taken has nothing, as has a
  /// loop that may end early.
  std::optional<double> runs_of(const Graph& inner) const;

  /// In the order of the graph.
  const std::vector<Loss>& losses() const { return losses_; }
  const std::vector<Question>& questions() const { return questions_; }
  bool is_observed() const { return is_observed_; }
  /// Whether requests of the same named sizes may differ in their other sizes or in their work.
  bool depends_on_data() const { return is_observed_ || !losses_.empty() || !questions_.empty(); }

 private:
  class Walk;

  std::unordered_map<const Value*, Facts> facts_;
  std::unordered_map<const Graph*, double> runs_;
  std::vector<Loss> losses_;
  std::vector<Question> questions_;
  bool is_observed_;
};

/// A sentence that names the first loss, and the flag that helps. Empty if there is none, or no table.
std::string explain_loss(const SizeTable* table);

/// Whether the size is made of constants and named sizes alone.
bool follows_from_names(const Dim& size);

/// Whether the graph's own facts give every size and all work, so that a table would add nothing.
bool symbols_suffice(const Graph& graph);

}  // namespace skewline
