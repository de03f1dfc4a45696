#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planner/routes.h"
#include "schedule/unroll_model.h"

// A request holds its values in numbered slots, and goes through the steps of a timetable.
namespace skewline {

class Node;

/// One program's run.
struct Call {
  std::vector<Node*> nodes;
  /// These are slots, in the order of the program's ports.
  std::vector<size_t> inputs{};
  std::vector<size_t> outputs{};
  /// Nothing later reads these slots, which are in ascending order.
  std::vector<size_t> released{};
};

/// One value's way between its slot on the host and its slot on a device.
struct Transfer {
  size_t from;
  size_t to;
  /// For an upload: the call that reads it first, and as which input.
  size_t call = 0;
  size_t port = 0;
  /// For a download: it is put off until somebody reads the value, and the device takes that back as it is.
  bool is_lazy = false;
};

/// A thread that runs steps, one at a time.
struct Lane {
  std::string name;
  /// Its thread stays on these cores, or with none is free to move.
  std::vector<int> cores{};
};

struct Step {
  enum class Kind : uint8_t { Load, LoadWeights, Upload, Compute, Download, Send, Receive, Store };
  static constexpr size_t kCallersLane = SIZE_MAX;

  Kind kind;
  std::string name;
  size_t lane = kCallersLane;
  int stage = 0;
  /// On the schedule's trip k, the step works on iteration k + skew.
  int skew = 0;
  /// It orders the steps of one trip.
  int position = 0;

  std::vector<Call> calls{};
  /// The weights of its one call come from a LoadWeights step.
  bool is_streamed = false;
  bool ends_stage = false;
  /// For LoadWeights and Upload: the step whose calls it prepares.
  size_t prepares = 0;
  /// A compute step has these itself only where they cannot overlap it.
  std::vector<Transfer> uploads{};
  std::vector<Transfer> downloads{};
  /// For Send and Receive, by replica.
  std::vector<std::vector<Route>> routes{};
  /// Nothing reads these slots once they are sent or copied.
  std::vector<size_t> released{};
  /// The carried states that it fetches before its calls, and those that it leaves after them.
  std::vector<size_t> reads_states{};
  std::vector<size_t> writes_states{};
};

enum class MemorySpace : uint8_t { Host, Device, OtherRank };

/// Room between steps. A writer takes one of its `depth` places when it starts, and a reader gives one back
/// when it ends, which bounds how far the writer runs ahead.
struct StepBuffer {
  std::string name;
  MemorySpace space = MemorySpace::Host;
  size_t depth = 0;
};

/// In each iteration, `to` starts only when `from` has ended.
struct StepEdge {
  size_t from;
  size_t to;
  /// An edge without a buffer only orders its steps.
  std::optional<size_t> buffer{};
};

/// When and on which lane each step runs. The first step brings a request in and the last hands its results
/// over, both on the caller's lane. Edges lead forwards, and every step leads to the last but one.
struct Timetable {
  /// By replica. Each has the same steps and buffers.
  std::vector<std::vector<Lane>> lanes{};
  std::vector<Step> steps{};
  std::vector<StepBuffer> buffers{};
  std::vector<StepEdge> edges{};
  int unroll_factor = 0;
  /// The most requests that go through the steps together, as one iteration.
  size_t group = 1;
  /// Each request builds on the one before, so those behind one that fails must start again.
  bool is_speculative = false;

  /// How many may wait at the entrance.
  size_t queue_depth() const;
  /// So many keep every step busy.
  size_t requests_in_flight() const;
  /// Draws the stages against time.
  std::string chart() const;
  /// Lists the steps and the buffers.
  std::string to_string() const;
};

/// Collects steps and edges, and has an unroll model give them their skews, positions and depths.
class TimetableBuilder {
 public:
  /// Returns the step's number. `slot` is what the unroll model sees of it.
  size_t add(Step step, UnrollModel::Slot slot);
  Step& operator[](size_t step) { return timetable_.steps[step]; }
  std::vector<Step>& steps() { return timetable_.steps; }

  /// A buffer whose depth is 0 gets the one that its edge needs.
  size_t add(StepBuffer buffer);
  void connect(size_t from, size_t to, std::optional<size_t> buffer = std::nullopt);
  /// Adds a step that takes a request from the one that was appended last, through a buffer of its own.
  size_t append(Step step, UnrollModel::Slot slot, MemorySpace space = MemorySpace::Host, size_t depth = 0);

  /// Throws if an edge runs against the model's order.
  Timetable schedule(const UnrollModel& model) &&;

 private:
  Timetable timetable_;
  std::vector<UnrollModel::Slot> slots_;
  std::optional<size_t> appended_;
};

}  // namespace skewline
