#include "backends/cpu/program/specialization.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>

#include "backends/cpu/program/arena_layout.h"
#include "backends/cpu/program/blame.h"
#include "backends/cpu/program/call_order.h"
#include "backends/cpu/program/charged_tensor.h"
#include "base/text.h"
#include "device/poison.h"
#include "device/supervision.h"
#include "ops/infer.h"

namespace skewline::cpu {
namespace {

using Instruction = KernelSequence::Instruction;

size_t bytes_of(const Facts& facts) { return byte_count(facts.dtype, element_count(facts.sizes().value())); }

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

bool may_overwrite(const Instruction& instruction, ValueId read, const std::vector<ValueId>& homes) {
  const Value* named = instruction.kernel.overwrites;
  if (!named) return instruction.works_in_place;
  return instruction.values[instruction.slots.at(named)] == read &&
         std::ranges::count(instruction.reads, homes[read], [&](ValueId id) { return homes[id]; }) == 1;
}

Frame::Place place_to_write(const Tensor& tensor) {
  return {.writable = const_cast<std::byte*>(tensor.bytes().data())};
}

/// Fills in the facts of the members' results, which `results` then owns.
void infer(const Instruction& instruction, Shapes& shapes, std::deque<Facts>& results) {
  for (const Node* member : instruction.members) {
    size_t index = 0;
    for (Facts& result : infer_outputs(shapes.view(*member))) {
      blaming(*member, [&] {
        const auto sizes = result.sizes();
        if (!sizes) fail("its result would be too large, or its operands are not of the shape that it needs");
        element_count(*sizes);
      });
      shapes.set(member->output(index++), results.emplace_back(std::move(result)));
    }
  }
}

Thunk make_thunk(const Instruction& instruction, const Shapes& shapes) {
  const auto is_empty = [&](const Value* output) { return shapes.count(output) == 0; };
  if (!instruction.kernel.plan || std::ranges::all_of(instruction.node->outputs(), is_empty)) return {};
  return blaming(*instruction.node, [&] { return instruction.kernel.plan(shapes); });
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
    if (member->input(1)) description.label += text("[{}]", join(shapes.sizes(member->input(1)), {}, "x"));
  }
  description.label += " -> " + join(shapes.sizes(instruction.node->output()), {}, "x");
  return description;
}

}  // namespace

/// What is known of each value while planning. Activations of one type and shape have the same form, and a
/// static value has a form of its own.
class Specialization::Forms {
 public:
  static constexpr int kNone = -1;

  explicit Forms(const KernelSequence& sequence)
      : of(sequence.constants.size(), kNone), sequence_(sequence) {}

  int shaped(DType dtype, const Sizes& sizes) {
    const auto [entry, is_new] = by_shape_.try_emplace({dtype, sizes});
    if (is_new) entry->second = add({{dtype, shape_from(sizes)}});
    return entry->second;
  }

  int add(Facts facts) {
    bytes_.push_back(bytes_of(facts));
    facts_.push_back(std::move(facts));
    return static_cast<int>(facts_.size()) - 1;
  }

  const Facts& facts(ValueId id) const { return of[id] == kNone ? *sequence_.constants[id] : facts_[of[id]]; }
  bool exists(ValueId id) const { return of[id] != kNone || sequence_.constants[id]; }
  bool is_static(ValueId id) const { return static_cast<bool>(facts(id).tensor); }
  size_t bytes(ValueId id) const { return bytes_[of[id]]; }

  /// Without the results.
  Shapes shapes_of(const Instruction& instruction, Device& device) const {
    std::vector<const Facts*> known(instruction.slots.size() + instruction.values.size());
    for (size_t slot = 0; slot < instruction.values.size(); ++slot) {
      const ValueId id = instruction.values[slot];
      if (exists(id)) known[slot] = &facts(id);
    }
    return {instruction.slots, std::move(known), device};
  }

  /// By value. A constant has none, since its routine says all that matters of it.
  std::vector<int> of;

 private:
  const KernelSequence& sequence_;
  std::deque<Facts> facts_;
  std::vector<size_t> bytes_;
  std::map<std::pair<DType, Sizes>, int> by_shape_;
};

Specialization::Specialization(const KernelSequence& sequence, std::span<const Tensor> inputs, Device& device)
    : sequence_(sequence),
      device_(device),
      tensors_(sequence.constants.size()),
      places_(tensors_.size()),
      homes_(tensors_.size()) {
  Forms forms(sequence);
  std::iota(homes_.begin(), homes_.end(), 0);
  for (ValueId id = 0; id < std::ssize(places_); ++id) {
    if (sequence.constants[id]) places_[id] = place_of_constant(sequence.constants[id]->tensor);
  }
  for (ValueId id = 0; id < std::ssize(inputs); ++id) {
    const Tensor& input = inputs[id];
    if (!input) continue;
    if (sequence.is_deciding[id]) keep(id, input.clone());
    forms.of[id] = sequence.is_deciding[id] ? forms.add(Facts::of(tensors_[id]))
                                            : forms.shaped(input.dtype(), input.shape());
  }

  std::map<std::vector<int>, const SharedThunk*> planned;
  std::vector<int> key;
  const auto holds = [&](const auto& guard) {
    return is_true(forms.facts(guard.first).tensor) == guard.second;
  };
  const auto is_static = [&](ValueId id) { return forms.is_static(id); };
  for (const Instruction& instruction : sequence.instructions) {
    if (!std::ranges::all_of(instruction.guards, holds)) continue;
    if (instruction.condition) {
      pass_on_branch(instruction, forms);
      continue;
    }
    if (!instruction.kernel.plan) share_memory(instruction.writes[0], instruction.reads[0]);
    if (!instruction.is_random && std::ranges::all_of(instruction.reads, is_static)) {
      compute_now(instruction, forms);
      continue;
    }
    key.assign(1, instruction.routine);
    for (const ValueId id : instruction.values) key.push_back(forms.of[id]);
    const SharedThunk*& shared = planned[key];
    if (!shared) shared = &plan(instruction, forms);
    for (size_t index = 0; index < instruction.writes.size(); ++index)
      forms.of[instruction.writes[index]] = shared->forms[index];
    if (shared->thunk) calls_.push_back({&instruction, shared});
  }
  for (const ValueId id : sequence.outputs) {
    Result& output = outputs_.emplace_back(homes_[id], DType::Undefined);
    if (!forms.exists(id)) continue;
    output.dtype = forms.facts(id).dtype;
    output.sizes = forms.facts(id).sizes().value();
    output.is_reusable = sequence.is_reusable[id];
  }
  order_calls(forms);
  plan_memory(forms);
}

const Specialization::SharedThunk& Specialization::plan(const Instruction& instruction, Forms& forms) {
  Shapes shapes = forms.shapes_of(instruction, device_);
  std::deque<Facts> results;
  infer(instruction, shapes, results);
  SharedThunk& shared = thunks_.emplace_back(make_thunk(instruction, shapes));
  for (const Value* output : instruction.node->outputs())
    shared.forms.push_back(forms.shaped(shapes.facts(output).dtype, shapes.sizes(output)));
  if (device_.profile && shared.thunk) shared.description = describe(instruction, shapes);
  return shared;
}

void Specialization::compute_now(const Instruction& instruction, Forms& forms) {
  Shapes shapes = forms.shapes_of(instruction, device_);
  std::deque<Facts> results;
  infer(instruction, shapes, results);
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
  if (const Thunk thunk = make_thunk(instruction, shapes)) make_call(instruction, thunk);
  for (const ValueId id : instruction.writes) forms.of[id] = forms.add(Facts::of(tensors_[id]));
}

void Specialization::pass_on_branch(const Instruction& instruction, Forms& forms) {
  const bool takes_first =
      blaming(*instruction.node, [&] { return is_true(forms.facts(*instruction.condition).tensor); });
  const size_t first = takes_first ? 0 : instruction.writes.size();
  for (size_t index = 0; index < instruction.writes.size(); ++index) {
    const ValueId source = instruction.reads[first + index];
    const ValueId id = instruction.writes[index];
    share_memory(id, source);
    if (forms.is_static(source)) keep(id, forms.facts(source).tensor);
    forms.of[id] = tensors_[id] ? forms.add(Facts::of(tensors_[id])) : forms.of[source];
  }
}

void Specialization::share_memory(ValueId view, ValueId source) {
  homes_[view] = homes_[source];
  views_.push_back(view);
}

void Specialization::keep(ValueId id, Tensor tensor) {
  tensors_[id] = std::move(tensor);
  places_[id] = {.tensor = &tensors_[id]};
}

void Specialization::order_calls(const Forms& forms) {
  // Smaller values all fit the caches, and such a request would notice the planning.
  constexpr size_t kLeastBytes = size_t{1} << 20;
  std::vector<size_t> bytes(homes_.size());
  for (const auto& [instruction, shared] : calls_) {
    if (instruction->node->has_constraints()) return;
    for (const ValueId id : instruction->writes) bytes[id] = forms.bytes(id);
  }
  if (std::ranges::none_of(bytes, [](size_t size) { return size >= kLeastBytes; })) return;
  std::vector<CallBuffers> buffers;
  for (const auto& [instruction, shared] : calls_) {
    for (ValueId& id : buffers.emplace_back(instruction->reads, instruction->writes).reads) id = homes_[id];
  }
  const std::vector<Call> given = std::exchange(calls_, {});
  for (const size_t index : frugal_order(buffers, bytes)) calls_.push_back(given[index]);
}

void Specialization::plan_memory(const Forms& forms) {
  const std::vector<ValueId>& homes = homes_;
  std::vector<const Instruction*> last_use(homes.size());
  std::vector<const Node*> producers(homes.size());
  for (const auto& [instruction, shared] : calls_) {
    for (const ValueId id : instruction->writes) producers[id] = instruction->members.back();
    for (const auto* touched : {&instruction->reads, &instruction->writes}) {
      for (const ValueId id : *touched) last_use[homes[id]] = instruction;
    }
  }
  std::vector<bool> escapes(homes.size());
  for (const Result& output : outputs_) {
    if (const Facts* constant = sequence_.constants[output.id]) tensors_[output.id] = constant->tensor;
    if (output.dtype == DType::Undefined) continue;
    const bool is_computed = output.id >= sequence_.is_deciding.size() && !tensors_[output.id];
    if (is_computed && !escapes[output.id])
      escaping_.push_back({output.id, output.dtype, output.sizes, producers[output.id], output.is_reusable});
    escapes[output.id] = true;
  }

  ArenaLayout arena;
  std::vector<bool> is_donee(homes.size());
  std::vector<std::optional<size_t>> offsets(homes.size());  // of the buffers that are alive
  std::map<ValueId, ValueId> donors;                         // likewise
  for (ValueId id = 0; id < std::ssize(sequence_.is_deciding); ++id) {
    if (sequence_.is_reusable[id]) donors[id] = id;
  }
  for (const auto& [instruction, shared] : calls_) {
    const auto dies_here = [&](ValueId id) {
      return offsets[homes[id]] && last_use[homes[id]] == instruction;
    };
    for (const ValueId id : instruction->writes) {
      const auto suits = [&](ValueId read) {
        return last_use[homes[read]] == instruction && forms.of[read] == forms.of[id] &&
               may_overwrite(*instruction, read, homes);
      };
      const auto donated = std::ranges::find_if(instruction->reads, [&](ValueId read) {
        return donors.contains(homes[read]) && !escapes[homes[read]] && suits(read);
      });
      if (donated != instruction->reads.end()) {
        donations_.emplace_back(id, donors[id] = donors.extract(homes[*donated]).mapped());
        is_donee[id] = true;
        continue;
      }
      if (escapes[id]) continue;
      const auto dying = std::ranges::find_if(instruction->reads,
                                              [&](ValueId read) { return dies_here(read) && suits(read); });
      offsets[id] = dying == instruction->reads.end() ? arena.allocate(forms.bytes(id) + kRedZone)
                                                      : std::exchange(offsets[homes[*dying]], {});
      arena_slices_.push_back({id, *offsets[id], forms.bytes(id)});
    }
    for (const auto* touched : {&instruction->reads, &instruction->writes}) {
      for (const ValueId id : *touched) {
        if (dies_here(id)) arena.free(*std::exchange(offsets[homes[id]], {}), forms.bytes(id) + kRedZone);
      }
    }
  }
  std::erase_if(escaping_, [&](const Result& result) { return is_donee[result.id]; });
  arena_size_ = arena.size();
  if (arena_slices_.empty()) return;
  const ValueId largest = std::ranges::max(arena_slices_, {}, &ArenaSlice::bytes).id;
  largest_in_arena_ = {largest, forms.facts(largest).dtype, forms.facts(largest).sizes().value(),
                       producers[largest]};
}

void Specialization::allocate(BufferPool* pool) {
  const std::shared_ptr<MemoryBudget>& budget = device_.budget();
  for (const auto& [id, dtype, sizes, producer, is_reusable] : escaping_) {
    const auto make = [&] {
      if (pool && is_reusable) return pool->take(id, dtype, sizes, budget);
      return pool && !budget ? pool->take_result(id, dtype, sizes) : charged_tensor(dtype, sizes, budget);
    };
    // An empty result has no producer that runs.
    tensors_[id] = producer ? allocating(*producer, dtype, sizes, make) : make();
    places_[id] = place_to_write(tensors_[id]);
  }
  if (arena_slices_.empty()) return;
  std::byte* arena = allocating(*largest_in_arena_.producer, largest_in_arena_.dtype, largest_in_arena_.sizes,
                                [&] { return device_.arena().reserve(arena_size_, budget); });
  for (const ArenaSlice& slice : arena_slices_) places_[slice.id] = {.writable = arena + slice.offset};
}

void Specialization::expose_only_operands_of(const Instruction& instruction) const {
  std::byte* arena = device_.arena().data();
  poison(arena, device_.arena().size());
  for (const ArenaSlice& slice : arena_slices_) {
    const auto lives_here = [&](ValueId id) { return homes_[id] == slice.id; };
    if (std::ranges::any_of(instruction.values, lives_here)) unpoison(arena + slice.offset, slice.bytes);
  }
}

void Specialization::make_call(const Instruction& instruction, const Thunk& thunk) const {
  blaming(*instruction.node,
          [&] { thunk(Frame(places_, instruction.values, instruction.weights, device_)); });
}

std::vector<Tensor> Specialization::run(std::span<const Tensor> inputs, BufferPool* pool) {
  // Whatever happens, a request's tensors are not kept past its end.
  const std::unique_ptr<Specialization, void (*)(Specialization*)> forget(this, [](Specialization* self) {
    for (size_t id = 0; id < self->sequence_.is_deciding.size(); ++id) self->tensors_[id] = {};
    for (const Result& result : self->escaping_) self->tensors_[result.id] = {};
    for (const auto& [id, donor] : self->donations_) self->tensors_[id] = {};
  });
  for (size_t id = 0; id < inputs.size(); ++id) keep(static_cast<ValueId>(id), inputs[id]);
  allocate(pool);
  for (const auto& [id, donor] : donations_) places_[id] = place_to_write(tensors_[id] = tensors_[donor]);
  for (const ValueId id : views_) places_[id] = places_[homes_[id]];

  for (const auto& [instruction, shared] : calls_) {
    throw_if_stopped();
    const auto start =
        device_.profile ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
    if constexpr (kRedZone > 0) expose_only_operands_of(*instruction);
    make_call(*instruction, shared->thunk);
    if (!device_.profile) continue;
    KernelTime& time = device_.profile->emplace_back(shared->description);
    time.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    const Node& holder = *sequence_.graph.holder_of(const_cast<Node*>(instruction->node));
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
  constexpr size_t kBytesPerThunk = 1024;
  return static_bytes_ + thunks_.size() * kBytesPerThunk + calls_.size() * sizeof(Call) +
         tensors_.size() * (sizeof(Tensor) + sizeof(Frame::Place));
}

}  // namespace skewline::cpu
