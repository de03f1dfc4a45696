#include "backends/cpu/program/specialization.h"

#include <algorithm>
#include <chrono>

#include "backends/cpu/program/blame.h"
#include "backends/cpu/program/charged_tensor.h"
#include "base/text.h"
#include "device/poison.h"
#include "device/supervision.h"

namespace skewline::cpu {
namespace {

using Instruction = KernelSequence::Instruction;

template <class Allocate>
auto allocating(const Node& producer, DType dtype, const Sizes& sizes, Allocate allocate) try {
  return allocate();
} catch (const OverBudget& error) {
  fail<OverBudget>("{}: with its result of {}[{}], {}", producer.describe(), name_of(dtype), join(sizes),
                   error.what());
}

/// Asking a tensor for its aligned elements takes a lock, which a bias that every task reads cannot afford.
Frame::Place place_of_constant(const Tensor& constant) {
  constexpr size_t kLargestVector = 1 << 16;
  if (constant.shape().size() > 1 || constant.byte_size() > kLargestVector) return {.tensor = &constant};
  return {.writable = static_cast<std::byte*>(const_cast<void*>(TensorStorage::aligned(constant)))};
}

Frame::Place place_to_write(const Tensor& tensor) {
  return {.writable = const_cast<std::byte*>(tensor.bytes().data())};
}

}  // namespace

Specialization::Specialization(const KernelSequence& sequence, std::span<const Tensor> inputs,
                               PlanTable& table, Device& device)
    : sequence_(sequence), device_(device), tensors_(sequence.constants.size()), places_(tensors_.size()) {
  Forms forms(sequence, table.forms());
  for (ValueId id = 0; id < std::ssize(places_); ++id) {
    if (sequence.constants[id]) places_[id] = place_of_constant(sequence.constants[id]->tensor);
  }
  for (ValueId id = 0; id < std::ssize(inputs); ++id) {
    const Tensor& input = inputs[id];
    if (!input) continue;
    if (sequence.is_deciding[id]) keep(id, input.clone());
    forms.of[id] =
        sequence.is_deciding[id] ? forms.holding(tensors_[id]) : forms.shaped(input.dtype(), input.shape());
  }

  CallList calls(sequence, forms, table, device);
  const auto holds = [&](const auto& guard) {
    return is_true(forms.facts(guard.first).tensor) == guard.second;
  };
  const auto is_static = [&](ValueId id) { return forms.is_static(id); };
  for (const Instruction& instruction : sequence.instructions) {
    if (!std::ranges::all_of(instruction.guards, holds)) continue;
    if (instruction.condition)
      pass_on_branch(instruction, forms, calls);
    else if (!instruction.is_random && std::ranges::all_of(instruction.reads, is_static))
      recall_or_compute(instruction, forms, table);
    else
      calls.add(instruction);
  }
  place_values(forms, calls);
}

void Specialization::recall_or_compute(const Instruction& instruction, Forms& forms, PlanTable& table) {
  std::vector<int>* known = table.results_of(instruction, forms);
  if (known && !known->empty()) {
    for (size_t index = 0; const ValueId id : instruction.writes) {
      forms.of[id] = (*known)[index++];
      tensors_[id] = forms.facts(id).tensor;
      places_[id] = place_of_constant(tensors_[id]);
    }
    return;
  }
  compute_now(instruction, forms);
  if (!known || !std::ranges::all_of(instruction.writes, [&](ValueId id) { return forms.is_in_table(id); }))
    return;
  for (const ValueId id : instruction.writes) known->push_back(forms.of[id]);
}

void Specialization::compute_now(const Instruction& instruction, Forms& forms) {
  Shapes shapes = forms.shapes_of(instruction, instruction.values, device_);
  std::deque<Facts> results;
  infer_results(instruction, shapes, results);
  for (size_t index = 0; index < instruction.writes.size(); ++index) {
    const ValueId id = instruction.writes[index];
    const Value* output = instruction.node->output(index);
    if (instruction.kernel.plan) {
      const DType dtype = shapes.facts(output).dtype;
      const Sizes sizes = shapes.sizes(output);
      tensors_[id] = allocating(*instruction.members.back(), dtype, sizes,
                                [&] { return charged_tensor(dtype, sizes, device_.budget()); });
      places_[id] = {.writable = tensors_[id].mutable_bytes().data()};
      static_bytes_ += tensors_[id].byte_size();
    } else {
      keep(id, forms.facts(instruction.reads[0]).tensor.reshaped(shapes.sizes(output)));
    }
  }
  if (const Thunk thunk = make_thunk(instruction, shapes)) make_call(instruction, instruction.values, thunk);
  for (const ValueId id : instruction.writes) forms.of[id] = forms.holding(tensors_[id]);
}

void Specialization::pass_on_branch(const Instruction& instruction, Forms& forms, CallList& calls) {
  const bool takes_first =
      blaming(*instruction.node, [&] { return is_true(forms.facts(*instruction.condition).tensor); });
  const size_t first = takes_first ? 0 : instruction.writes.size();
  for (size_t index = 0; index < instruction.writes.size(); ++index) {
    const ValueId source = instruction.reads[first + index];
    const ValueId id = instruction.writes[index];
    if (forms.is_static(source)) {
      keep(id, forms.facts(source).tensor);
      forms.of[id] = forms.holding(tensors_[id]);
    } else {
      calls.add_alias(instruction, id, source);
    }
  }
}

void Specialization::keep(ValueId id, Tensor tensor) {
  tensors_[id] = std::move(tensor);
  places_[id] = {.tensor = &tensors_[id]};
}

void Specialization::place_values(const Forms& forms, CallList& calls) {
  const auto result_for = [&](ValueId home, ValueId id) {
    const Instruction* maker = calls.maker_of(home);
    return Result{home, forms.facts(id).dtype, forms.sizes(id), maker ? maker->members.back() : nullptr};
  };
  tensors_.resize(forms.of.size());
  places_.resize(forms.of.size());
  std::vector<bool> is_output(forms.of.size());
  for (const ValueId id : sequence_.outputs) {
    const ValueId home = calls.home_of_output(id);
    Result& output =
        outputs_.emplace_back(forms.exists(id) ? result_for(home, id) : Result{home, DType::Undefined});
    output.is_reusable = sequence_.is_reusable[id];
    // Only a constant has no tensor yet. The table's may be another with the same elements.
    if (forms.exists(id) && forms.is_static(home) && !tensors_[home])
      tensors_[home] = forms.facts(home).tensor;
    if (output.producer && !is_output[home]) escaping_.push_back(output);
    is_output[home] = true;
  }

  calls_ = calls.finish();
  for (ValueId id = 0; id < std::ssize(places_); ++id) {
    if (calls_.addresses[id].home != id) views_.push_back(id);
  }
  memory_ = {calls_.in_order, calls_.addresses, is_output, sequence_, forms};
  for (const auto& [donee, donor] : memory_.donations) is_output[donee] = false;
  std::erase_if(escaping_, [&](const Result& result) { return !is_output[result.id]; });
  if (memory_.slices.empty()) return;
  const ValueId largest = std::ranges::max(memory_.slices, {}, &MemoryPlan::Slice::bytes).id;
  largest_in_arena_ = result_for(largest, largest);
}

void Specialization::allocate(BufferPool* pool) {
  const std::shared_ptr<MemoryBudget>& budget = device_.budget();
  for (const auto& [id, dtype, sizes, producer, is_reusable] : escaping_) {
    const auto make = [&] {
      if (pool && is_reusable) return pool->take(id, dtype, sizes, budget);
      return pool && !budget ? pool->take_result(id, dtype, sizes) : charged_tensor(dtype, sizes, budget);
    };
    tensors_[id] = allocating(*producer, dtype, sizes, make);
    places_[id] = place_to_write(tensors_[id]);
  }
  if (memory_.slices.empty()) return;
  std::byte* arena = allocating(*largest_in_arena_.producer, largest_in_arena_.dtype, largest_in_arena_.sizes,
                                [&] { return device_.arena().reserve(memory_.arena_size, budget); });
  for (const MemoryPlan::Slice& slice : memory_.slices)
    places_[slice.id] = {.writable = arena + slice.offset};
}

void Specialization::expose_only_operands_of(const Call& call) const {
  std::byte* arena = device_.arena().data();
  poison(arena, device_.arena().size());
  for (const MemoryPlan::Slice& slice : memory_.slices) {
    const auto lives_here = [&](ValueId id) { return calls_.addresses[id].home == slice.id; };
    if (std::ranges::any_of(call.values, lives_here)) unpoison(arena + slice.offset, slice.bytes);
  }
}

void Specialization::make_call(const Instruction& instruction, std::span<const ValueId> values,
                               const Thunk& thunk) const {
  blaming(*instruction.node, [&] { thunk(Frame(places_, values, instruction.weights, device_)); });
}

std::vector<Tensor> Specialization::run(std::span<const Tensor> inputs, BufferPool* pool) {
  // Whatever happens, a request's tensors are not kept past its end.
  const std::unique_ptr<Specialization, void (*)(Specialization*)> forget(this, [](Specialization* self) {
    for (size_t id = 0; id < self->sequence_.is_deciding.size(); ++id) self->tensors_[id] = {};
    for (const Result& result : self->escaping_) self->tensors_[result.id] = {};
    for (const auto& [id, donor] : self->memory_.donations) self->tensors_[id] = {};
  });
  for (size_t id = 0; id < inputs.size(); ++id) keep(static_cast<ValueId>(id), inputs[id]);
  allocate(pool);
  for (const auto& [id, donor] : memory_.donations)
    places_[id] = place_to_write(tensors_[id] = tensors_[donor]);
  for (const ValueId id : views_) {
    const auto [home, offset] = calls_.addresses[id];
    places_[id] = places_[home].moved_by(offset);
  }

  for (const Call& call : calls_.in_order) {
    throw_if_stopped();
    const auto start =
        device_.profile ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
    if constexpr (kRedZone > 0) expose_only_operands_of(call);
    make_call(*call.instruction, call.values, call.plan->thunk);
    if (!device_.profile) continue;
    KernelTime& time = device_.profile->emplace_back(call.plan->description);
    time.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    const Node& holder = *sequence_.graph.holder_of(const_cast<Node*>(call.instruction->node));
    time.origins = holder.origins;
    time.node = holder.position;
  }

  std::vector<Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (const Result& output : outputs_)
    outputs.push_back(output.dtype == DType::Undefined ? Tensor()
                                                       : tensors_[output.id].reshaped(output.sizes));
  return outputs;
}

size_t Specialization::footprint() const {
  size_t bytes = static_bytes_;
  for (const auto& [key, plan] : calls_.own_plans) bytes += plan.bytes;
  return bytes + calls_.in_order.size() * sizeof(Call) +
         tensors_.size() * (sizeof(Tensor) + sizeof(Frame::Place) + sizeof(Address));
}

}  // namespace skewline::cpu
