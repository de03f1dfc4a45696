#include "schedule/classify.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/fail.h"

namespace skewline {
namespace {

using enum OpClass;
using Verdict = std::optional<OpClass>;

class ClassSet {
 public:
  void add(OpClass added) { bits_ |= 1U << static_cast<int>(added); }

  template <class... Classes>
  bool has(Classes... any) const {
    return (bits_ & ((1U << static_cast<int>(any)) | ...)) != 0;
  }

  Verdict earliest() const { return first_among(kSeedOrder.begin(), kSeedOrder.end()); }
  Verdict latest() const { return first_among(kSeedOrder.rbegin(), kSeedOrder.rend()); }

 private:
  static constexpr std::array kSeedOrder{
      HelperBefore,    InlineHelperBefore, IoBefore, InlineIoBefore, CopyToCompute, Compute,
      CopyToNextStage, CopyToIo,           IoAfter,  InlineIoAfter,  HelperAfter,   InlineHelperAfter};

  template <class Iterator>
  Verdict first_among(const Iterator& begin, const Iterator& end) const {
    const Iterator found = std::find_if(begin, end, [&](OpClass candidate) { return has(candidate); });
    return found == end ? Verdict() : *found;
  }

  unsigned bits_ = 0;
};

enum class Phase : uint8_t { Plain, Seeding, Delaying };

/// An operation among its neighbours. The first rule that speaks decides.
struct Situation {
  Role role;
  Phase phase;
  bool has_stages;
  /// The classes, so far, of its neighbours in the same stage.
  ClassSet before{};
  ClassSet after{};
  bool comes_from_other_stage = false;
  bool goes_to_other_stage = false;

  Verdict verdict() const {
    if (role.kind == Role::Kind::CopyToIo) return role.is_just_in_time ? Compute : CopyToIo;
    if (role.kind == Role::Kind::CopyToCompute) return as_copy_to_compute();
    if (role.kind == Role::Kind::Io) return as_io();
    if (const Verdict helper = as_helper()) return helper;
    if (comes_from_other_stage || goes_to_other_stage ||
        before.has(CopyToCompute, IoBefore, InlineIoBefore, Compute, CopyToNextStage))
      return before.has(CopyToNextStage) ? InlineHelperAfter : is_stage_copy() ? CopyToNextStage : Compute;
    if (phase == Phase::Plain) return std::nullopt;
    if (is_stage_copy()) return CopyToNextStage;
    return role.is_on_io_side ? seed_on_io_side() : seed_on_compute_side();
  }

  bool is_stage_copy() const { return has_stages && role.kind == Role::Kind::CopyToNextStage; }

  OpClass as_copy_to_compute() const {
    if (role.is_just_in_time && !has_stages) return Compute;
    if (before.has(Compute, CopyToNextStage, CopyToIo, IoAfter, InlineIoAfter, HelperAfter,
                   InlineHelperAfter))
      return HelperAfter;
    return role.is_just_in_time ? Compute : CopyToCompute;
  }

  OpClass as_io() const {
    const bool is_inline = role.is_just_in_time || !role.is_on_io_side;
    if (is_inline && !has_stages) return Compute;
    const bool is_awaited =
        after.has(HelperBefore, InlineHelperBefore, IoBefore, InlineIoBefore, CopyToCompute, Compute) ||
        (!is_inline && after.has(InlineIoAfter, InlineHelperAfter, CopyToIo)) || after.has(CopyToNextStage);
    const bool is_late = comes_from_other_stage ||
                         before.has(Compute, CopyToNextStage, CopyToCompute, CopyToIo) ||
                         (phase == Phase::Delaying && !is_awaited);
    if (is_late) return is_inline ? InlineIoAfter : IoAfter;
    return is_inline ? InlineIoBefore : IoBefore;
  }

  Verdict as_helper() const {
    if (!comes_from_other_stage && after.has(IoBefore, HelperBefore)) return HelperBefore;
    if (!comes_from_other_stage && after.has(InlineIoBefore, InlineHelperBefore)) return InlineHelperBefore;
    if (!goes_to_other_stage && before.has(IoAfter, HelperAfter)) return HelperAfter;
    if (!goes_to_other_stage && before.has(InlineIoAfter, InlineHelperAfter)) return InlineHelperAfter;
    return std::nullopt;
  }

  Verdict seed_on_io_side() const {
    if (const Verdict next = after.earliest()) return next == IoBefore ? HelperBefore : next;
    if (const Verdict last = before.latest()) return last == IoAfter ? HelperAfter : last;
    return phase == Phase::Delaying ? Verdict(HelperBefore) : std::nullopt;
  }

  Verdict seed_on_compute_side() const {
    const bool is_wanted_early =
        after.has(HelperBefore, InlineHelperBefore, IoBefore, InlineIoBefore, CopyToCompute);
    if (!is_wanted_early && (!has_stages || phase == Phase::Delaying)) return Compute;
    if (const Verdict next = after.earliest()) {
      if (next == IoBefore || next == CopyToCompute) return HelperBefore;
      return next == InlineIoBefore ? InlineHelperBefore : next == CopyToNextStage ? Compute : next;
    }
    const Verdict last = before.latest();
    if (last == IoAfter || last == CopyToIo || last == CopyToNextStage) return HelperAfter;
    return last == InlineIoAfter ? InlineHelperAfter : last;
  }
};

class Classifier {
 public:
  Classifier(const LoopBody& body, bool has_stages)
      : body_(body),
        has_stages_(has_stages),
        edges_(body.operations.size()),
        classes_(body.operations.size()) {
    for (const LoopBody::Edge& edge : body.edges) {
      if (edge.is_carried) continue;
      edges_[edge.from].push_back(edge);
      edges_[edge.to].push_back(edge);
    }
  }

  std::vector<OpClass> classify() {
    for (const Phase phase : {Phase::Plain, Phase::Seeding, Phase::Delaying}) {
      // A class travels against the order by one operation in each sweep.
      size_t sweeps_left = 4 * classes_.size() + 4;
      while (const std::optional<size_t> changed = sweep(phase)) {
        if (--sweeps_left == 0)
          fail("the loop cannot be scheduled: the class of {} does not settle",
               body_.operations[*changed].name);
      }
    }
    std::vector<OpClass> classes;
    for (const Verdict& verdict : classes_) classes.push_back(verdict.value());
    return classes;
  }

 private:
  /// Returns an operation that changed, if any did.
  std::optional<size_t> sweep(Phase phase) {
    std::optional<size_t> changed;
    for (size_t op = 0; op < classes_.size(); ++op) {
      Situation situation{body_.operations[op].role, phase, has_stages_};
      for (const LoopBody::Edge& edge : edges_[op]) {
        const bool is_incoming = edge.to == op;
        const int other = is_incoming ? edge.from : edge.to;
        if (has_stages_ && body_.operations[other].stage != body_.operations[op].stage)
          (is_incoming ? situation.comes_from_other_stage : situation.goes_to_other_stage) = true;
        else if (classes_[other])
          (is_incoming ? situation.before : situation.after).add(*classes_[other]);
      }
      if (const Verdict verdict = situation.verdict(); verdict && verdict != classes_[op]) {
        classes_[op] = verdict;
        changed = op;
      }
    }
    return changed;
  }

  const LoopBody& body_;
  bool has_stages_;
  std::vector<std::vector<LoopBody::Edge>> edges_;
  std::vector<Verdict> classes_;
};

}  // namespace

std::vector<OpClass> classify(const LoopBody& body, bool has_stages) {
  return Classifier(body, has_stages).classify();
}

}  // namespace skewline
