#include "backends/cpu/specialization.h"

#include <chrono>

#include "backends/cpu/arena_plan.h"
#include "base/text.h"
#include "ops/infer.h"

namespace skewline::cpu {
namespace {

using Instruction = Listing::Instruction;

size_t bytes_of(const Facts& facts) { return byte_count(facts.dtype, element_count(facts.sizes().value())); }

template <class Work>
auto blaming(const Node& node, Work work) try {
  return work();
} catch (const Error& error) {
  fail("{}: {}", node.describe(), error.what());
}

bool has_work(const Instruction& instruction, const std::vector<Facts>& facts) {
  return instruction.kernel &&
         std::ranges::any_of(instruction.writes, [&](Slot slot) { return bytes_of(facts[slot]) > 0; });
}

KernelTime describe(const Instruction& instruction, const Shapes& shapes) {
  KernelTime description;
  for (const Node* member : instruction.members) {
    const OpInfo* info = find_op(*member);
    description.label +=
        (description.label.empty() ? "" : "+") + member->type.substr(member->type.find('.') + 1);
    if (!info->flops) continue;
    description.flops +=
        static_cast<double>(info->flops(shapes.view(*member), shapes.facts(member->output())).value());
    description.label += text("[{}]", join(shapes.sizes(member->input(1)), {}, "x"));
  }
  description.label += " -> " + join(shapes.sizes(instruction.node->output()), {}, "x");
  return description;
}

}  // namespace

Specialization::Specialization(const Listing& listing, std::span<const Datum> inputs, Device& device)
    : listing_(listing), tensors_(listing.homes.size()), places_(listing.homes.size()) {
  std::vector<Facts> facts = listing.constants;
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const Tensor& input = inputs[slot].tensor();
    facts[slot] = listing.is_deciding[slot] ? Facts::of(input.clone())
                                            : Facts{{input.dtype(), shape_from(input.shape())}};
  }
  for (size_t slot = 0; slot < facts.size(); ++slot) {
    if (facts[slot].tensor) keep(static_cast<Slot>(slot), facts[slot].tensor);
  }
  const Shapes shapes(listing.slots, facts);
  for (const Instruction& instruction : listing.instructions) {
    infer(instruction, facts);
    if (instruction.is_static) {
      blaming(*instruction.node, [&] { compute_now(instruction, facts, device); });
    } else if (has_work(instruction, facts)) {
      steps_.emplace_back(&instruction,
                          blaming(*instruction.node, [&] { return instruction.kernel(shapes); }));
      if (device.profile) descriptions_.push_back(describe(instruction, shapes));
    }
  }
  for (const Slot slot : listing.outputs)
    outputs_.push_back({listing.homes[slot], facts[slot].dtype, facts[slot].sizes().value()});
  plan_memory(facts);
}

void Specialization::infer(const Instruction& instruction, std::vector<Facts>& facts) const {
  const Shapes shapes(listing_.slots, facts);
  for (const Node* member : instruction.members) {
    std::vector<Facts> results = infer_outputs(shapes.view(*member));
    for (size_t index = 0; index < results.size(); ++index) {
      blaming(*member, [&] {
        const auto sizes = results[index].sizes();
        if (!sizes) fail("its result would be too large, or its operands are not of the shape that it needs");
        element_count(*sizes);
      });
      facts[shapes.slot(member->output(index))] = std::move(results[index]);
    }
  }
}

void Specialization::compute_now(const Instruction& instruction, std::vector<Facts>& facts, Device& device) {
  if (!instruction.kernel) {
    const Slot slot = instruction.writes[0];
    keep(slot, tensors_[instruction.reads[0]].reshaped(facts[slot].sizes().value()));
    facts[slot] = Facts::of(tensors_[slot]);
    return;
  }
  for (const Slot slot : instruction.writes) {
    tensors_[slot] = Tensor(facts[slot].dtype, facts[slot].sizes().value());
    places_[slot] = {.writable = tensors_[slot].mutable_bytes().data()};
    static_bytes_ += tensors_[slot].byte_size();
  }
  if (has_work(instruction, facts)) instruction.kernel(Shapes(listing_.slots, facts))(Frame(places_, device));
  for (const Slot slot : instruction.writes) facts[slot] = Facts::of(tensors_[slot]);
}

void Specialization::keep(Slot slot, Tensor tensor) {
  tensors_[slot] = std::move(tensor);
  places_[slot] = {.tensor = &tensors_[slot]};
}

void Specialization::plan_memory(const std::vector<Facts>& facts) {
  const std::vector<Slot>& homes = listing_.homes;
  std::vector<const Instruction*> last_use(homes.size());
  for (const auto& [instruction, step] : steps_) {
    for (const auto* touched : {&instruction->reads, &instruction->writes}) {
      for (const Slot slot : *touched) last_use[homes[slot]] = instruction;
    }
  }
  std::vector<bool> escapes(homes.size());
  for (const Result& output : outputs_) {
    const bool is_computed = output.slot >= listing_.is_deciding.size() && !tensors_[output.slot];
    if (is_computed && !escapes[output.slot]) escaping_.push_back(output);
    escapes[output.slot] = true;
  }

  ArenaPlan arena;
  std::vector<std::optional<size_t>> offsets(homes.size());  // of the buffers that are alive
  for (const auto& [instruction, step] : steps_) {
    const auto dies_here = [&](Slot slot) {
      return offsets[homes[slot]] && last_use[homes[slot]] == instruction;
    };
    for (const Slot slot : instruction->writes) {
      if (escapes[slot]) continue;
      const auto donor = std::ranges::find_if(instruction->reads, [&](Slot read) {
        return instruction->works_in_place && dies_here(read) && facts[read].dtype == facts[slot].dtype &&
               facts[read].has_shape_of(facts[slot]);
      });
      offsets[slot] = donor == instruction->reads.end() ? arena.allocate(bytes_of(facts[slot]))
                                                        : std::exchange(offsets[homes[*donor]], {});
      arena_offsets_.emplace_back(slot, *offsets[slot]);
    }
    for (const auto* touched : {&instruction->reads, &instruction->writes}) {
      for (const Slot slot : *touched) {
        if (dies_here(slot)) arena.free(*std::exchange(offsets[homes[slot]], {}), bytes_of(facts[slot]));
      }
    }
  }
  arena_size_ = arena.size();
}

std::vector<Datum> Specialization::run(std::span<const Datum> inputs, Device& device) {
  // Whatever happens, a request's tensors are not kept past its end.
  const std::unique_ptr<Specialization, void (*)(Specialization*)> forget(this, [](Specialization* self) {
    for (size_t slot = 0; slot < self->listing_.is_deciding.size(); ++slot) self->tensors_[slot] = {};
    for (const Result& result : self->escaping_) self->tensors_[result.slot] = {};
  });
  for (size_t slot = 0; slot < inputs.size(); ++slot) keep(static_cast<Slot>(slot), inputs[slot].tensor());
  for (const Result& result : escaping_) {
    tensors_[result.slot] = Tensor(result.dtype, result.sizes);
    places_[result.slot] = {.writable = tensors_[result.slot].mutable_bytes().data()};
  }
  device.arena().reserve(arena_size_);
  for (const auto& [slot, offset] : arena_offsets_)
    places_[slot] = {.writable = device.arena().data() + offset};
  for (size_t slot = 0; slot < places_.size(); ++slot) places_[slot] = places_[listing_.homes[slot]];

  const Frame frame(places_, device);
  if (device.profile) {
    run_timed(frame, *device.profile);
  } else {
    for (const auto& [instruction, step] : steps_) blaming(*instruction->node, [&] { step(frame); });
  }
  std::vector<Datum> outputs;
  outputs.reserve(outputs_.size());
  for (const Result& output : outputs_) outputs.emplace_back(tensors_[output.slot].reshaped(output.sizes));
  return outputs;
}

void Specialization::run_timed(const Frame& frame, std::vector<KernelTime>& times) const {
  for (size_t index = 0; index < steps_.size(); ++index) {
    const auto start = std::chrono::steady_clock::now();
    blaming(*steps_[index].first->node, [&] { steps_[index].second(frame); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    times.emplace_back(descriptions_.at(index)).seconds = elapsed.count();
  }
}

size_t Specialization::footprint() const {
  constexpr size_t kBytesPerStep = 1024;
  return static_bytes_ + steps_.size() * kBytesPerStep +
         tensors_.size() * (sizeof(Tensor) + sizeof(Frame::Place));
}

}  // namespace skewline::cpu
