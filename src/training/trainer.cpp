#include "skewline/trainer.h"

#include <cmath>
#include <mutex>
#include <set>

#include "autodiff/objective.h"
#include "base/fork.h"
#include "base/stack.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "formats/onnx/onnx_draft.h"
#include "ir/copy.h"
#include "ir/elements.h"
#include "ops/random.h"
#include "runtime/executable.h"
#include "training/batches.h"
#include "training/parameters.h"

namespace skewline {

using namespace train;

namespace {

TrainingLimits limits_from(const TrainOptions& options, const ProcessGroup& group,
                           const Optimizer& optimizer) {
  constexpr int kMostMicroBatches = 1 << 16;
  if (options.accumulate < 1 || options.accumulate > kMostMicroBatches)
    fail<OptionError>("accumulate must be between 1 and {}, not {}", kMostMicroBatches, options.accumulate);
  if (!(options.max_memory >= 0)) fail<OptionError>("the memory limit must be 0 or more");
  const std::vector<std::string> ways{"none", "stage", "layer", "auto"};
  const auto way = std::ranges::find(ways, one_of(ways, options.recompute, "recompute")) - ways.begin();
  return {group.speeds(), options.accumulate, static_cast<Recomputation>(way), options.max_memory,
          optimizer.moments()};
}

/// All that follows from the sizes of a micro-batch.
struct Compiled {
  Compiled(const ForwardPass& forward, const TrainingLimits& limits, ProcessGroup& group,
           const Checkpoint& start)
      : both(compile_both_passes(forward, limits, start.sizes)),
        parameters(forward, both, group, limits.moments, start) {
    start_executable(group);
  }

  void start_executable(ProcessGroup& group) {
    executable =
        make_threaded<Executable>(schedule_training(both, group.layout(), group.place()), trace,
                                  Bindings{.transport = group.transport(), .resident = parameters.inputs()});
    process = {};
  }

  BothPasses both;
  Parameters parameters;
  /// These are known to keep to the memory limit.
  std::set<NamedSizes> fitting_sizes;
  Trace trace;
  ProcessMark process;
  std::shared_ptr<Executable> executable;
};

}  // namespace

class Trainer::State {
 public:
  State(ModelSource source, const TrainOptions& given)
      : options(given), group(given), optimizer_(given), limits_(limits_from(given, group, optimizer_)) {
    group.require_same_model(source);
    group.agree([&] {
      files_ = SourceFiles(source);
      model_ = load(std::move(source));
      forward = prepare_forward_pass(model_, options);
    });
    progress.optimizer = optimizer_.name();
  }

  std::unique_lock<std::mutex> locked() const {
    if (process_.is_inherited() && group.place())
      fail("a forked process is no rank of the MPI job, and cannot use its trainer");
    return std::unique_lock<std::mutex>(mutex_);
  }

  std::vector<MicroBatch> divide(const Feed& batch) {
    std::vector<MicroBatch> pieces;
    group.agree([&] { pieces = divide_batch(forward, batch, limits_.micro_batches * group.replicas()); });
    return pieces;
  }

  double step(const Feed& batch, int64_t total_steps) {
    const auto lock = locked();
    group.require_same_step(progress.steps, total_steps, batch);
    const double rate = optimizer_.rate(progress.steps, total_steps);
    const std::vector<MicroBatch> pieces = divide(batch);
    if (!compiled_) {
      Checkpoint start = progress;
      start.sizes.merge(forward.signature->sizes_of(pieces.front().inputs));
      compile(std::move(start));
    }
    if (limits_.max_memory > 0) make_room_for(forward.signature->sizes_of(pieces.front().inputs));
    try {
      std::vector<double> loss(1);
      group.agree([&] { loss[0] = run(pieces); });
      group.sum(loss);
      require_finite("loss", loss[0]);
      const double norm = compiled_->parameters.finish_gradients();
      require_finite("norm of the gradients", norm);
      compiled_->parameters.update(optimizer_.factors(progress.steps++, rate, norm));
      return loss[0];
    } catch (...) {
      compiled_->parameters.discard();
      throw;
    }
  }

  std::vector<Checkpoint::Entry> entries(bool with_moments) {
    if (compiled_) return compiled_->parameters.gather(with_moments);
    std::vector<Checkpoint::Entry> initial = progress.entries;
    while (initial.size() < forward.parameters.size()) {
      const Weight& weight = forward.parameters[initial.size()];
      initial.push_back({weight.name, weight.initial});
    }
    return initial;
  }

  void save(const std::filesystem::path& path) {
    write_out(path, false, [&](const Checkpoint& current) {
      std::map<std::string, Tensor> trained;
      for (const Checkpoint::Entry& entry : current.entries) trained[entry.name] = entry.value;
      Module result = clone(model_);
      set_inference_mode(*result.graph);
      for (const Function& function : result.functions) set_inference_mode(*function.body);
      store_weights(result, trained);
      write_onnx(result, path, files_);
    });
  }

  void save_checkpoint(const std::filesystem::path& path) {
    write_out(path, true, [&](const Checkpoint& current) { write_checkpoint(current, path, files_); });
  }

  void load_checkpoint(const std::filesystem::path& path) {
    // A rank that has no checkpoint goes straight on to `fit`, and is noticed here.
    group.require_same("the checkpoint", "one to resume from");
    Checkpoint saved;
    group.agree([&] {
      saved = read_checkpoint(path);
      try {
        fit_to_model(saved);
      } catch (const Error& error) {
        fail("cannot resume from {}: {}", path.string(), error.what());
      }
    });
    group.require_same_start(saved);
    // The next step plans for the same sizes as the run that wrote it, and so sums in the same order.
    compiled_.reset();
    progress = std::move(saved);
  }

  std::string describe() const {
    int64_t elements = 0;
    for (const Weight& weight : std::span(forward.parameters).first(forward.weight_count))
      elements += weight.initial.size();
    std::string lines = text("Training {} numbers in {} weights with {}.\n", elements, forward.weight_count,
                             optimizer_.name());
    if (!compiled_) return lines;
    const BothPasses& both = compiled_->both;
    lines += text("Replicas: {}. Micro-batches for each: {}, planned for [{}]. Recomputed: {}.\n",
                  group.replicas(), limits_.micro_batches, show_sizes(progress.sizes), both.recomputed);
    for (int stage = 0; stage < group.stages(); ++stage) {
      const int back = both.passes.backward_turn(stage);
      lines += text(
          "stage {} on {}: {} nodes, {} of weights and their state, {} of activations\n", stage,
          group.size() > 1 ? text("rank {}", stage) : group.devices()[group.device_of_stage()[stage]].name,
          both.turns[stage].size() + (back == stage ? 0 : both.turns[back].size()),
          show_bytes(both.parameter_bytes[stage]), show_bytes(both.activation_bytes[stage]));
    }
    return lines;
  }

  const TrainOptions options;
  ProcessGroup group;
  ForwardPass forward;
  /// It has entries only from the loading of a checkpoint until the next step.
  Checkpoint progress;

 private:
  void compile(Checkpoint start) {
    std::unique_ptr<Compiled> fresh;
    group.agree([&] { fresh = std::make_unique<Compiled>(forward, limits_, group, start); });
    compiled_ = std::move(fresh);
    progress.sizes = std::move(start.sizes);
    progress.entries.clear();
  }

  /// A batch that would pass the memory limit gets a new plan, which may recompute more.
  void make_room_for(const NamedSizes& sizes) {
    if (sizes == progress.sizes || compiled_->fitting_sizes.contains(sizes)) return;
    if (memory_for(compiled_->both, limits_, sizes) <= limits_.max_memory) {
      compiled_->fitting_sizes.insert(sizes);
      return;
    }
    if (group.size() > 1)
      fail<OptionError>(
          "a batch with {} needs more memory than the ranks planned for; begin with the largest batch",
          show_sizes(sizes));
    compile({progress.steps, progress.optimizer, sizes, entries(true)});
  }

  /// Returns this process's part of the loss.
  double run(const std::vector<MicroBatch>& pieces) {
    if (compiled_->process.is_inherited()) compiled_->start_executable(group);
    std::vector<std::future<Values>> pending;
    for (size_t index = group.replica(); index < pieces.size(); index += group.replicas())
      pending.push_back(compiled_->executable->submit(inputs_of(pieces[index], index)));
    // They end in order, and this thread sleeps through all but the last.
    if (!pending.empty()) pending.back().wait();
    compiled_->executable->park();

    double loss = 0;
    for (size_t index = 0; index < pending.size(); ++index) {
      const MicroBatch& piece = pieces[index * group.replicas() + group.replica()];
      const Values results = pending[index].get();
      if (const Datum& sum = results[ForwardPass::kLossOutput]; sum.kind() != Datum::Kind::None)
        loss += single_number(sum.tensor()).value() * piece.share;
      const Datum& wanted = results[ForwardPass::kShapeOutput];
      if (forward.loss != Loss::OfModel && wanted.kind() != Datum::Kind::None &&
          integers_of(wanted.tensor()) != piece.inputs.back().tensor().shape())
        fail<InputError>("input '{}': expected the shape [{}], but got {}", options.target,
                         join(integers_of(wanted.tensor())), skewline::describe(piece.inputs.back()));
    }
    return loss;
  }

  Values inputs_of(const MicroBatch& piece, size_t index) const {
    Values values(forward.module.graph->input_ports().size());
    for (size_t input = 0; input < forward.fed_inputs.size(); ++input)
      values[forward.fed_inputs[input]] = piece.inputs[input];
    const uint64_t key = random_bits(random_bits(options.seed, progress.steps), index);
    values[forward.key_input] = Tensor::of<int64_t>({}, {static_cast<int64_t>(key)});
    values[forward.share_input] = Tensor::of<float>({}, {piece.share});
    return values;
  }

  /// An update can overflow although its gradients did not, and that must not replace a good file.
  void write_out(const std::filesystem::path& path, bool with_moments,
                 FunctionRef<void(const Checkpoint&)> write) {
    Checkpoint current = progress;
    current.entries = entries(with_moments);
    group.agree([&] {
      if (group.rank() != 0) return;
      for (const Checkpoint::Entry& entry : current.entries) {
        if (!std::ranges::all_of(entry.value.data<float>(), [](float x) { return std::isfinite(x); }))
          fail("cannot write {}: '{}' is not finite after step {}", path.string(), entry.name, current.steps);
      }
      write(current);
    });
  }

  void require_finite(std::string_view what, double number) const {
    if (!std::isfinite(number))
      fail("the {} is {} in step {}; the weights are as they were before it", what,
           std::isnan(number) ? "NaN" : "infinite", progress.steps + 1);
  }

  /// Puts the entries in the order of the parameters.
  void fit_to_model(Checkpoint& saved) const {
    if (saved.optimizer != optimizer_.name())
      fail("it was trained with {}, not {}", saved.optimizer, optimizer_.name());
    std::vector<Checkpoint::Entry> ordered;
    for (const Weight& weight : forward.parameters) {
      const auto found = std::ranges::find(saved.entries, weight.name, &Checkpoint::Entry::name);
      if (found == saved.entries.end()) fail("it has no weight '{}'", weight.name);
      if (found->value.shape() != weight.initial.shape())
        fail("its '{}' is {}, but the model's is {}", weight.name, skewline::describe(found->value),
             skewline::describe(weight.initial));
      const size_t moments = ordered.size() < forward.weight_count ? optimizer_.moments() : 0;
      if (found->moments.size() != moments && saved.steps > 0)
        fail("it has {} moments of '{}', and the optimizer needs {}", found->moments.size(), weight.name,
             moments);
      found->moments.resize(std::min(found->moments.size(), moments));
      ordered.push_back(std::move(*found));
      saved.entries.erase(found);
    }
    if (!saved.entries.empty())
      fail("its '{}' is not among the weights that are trained", saved.entries.front().name);
    saved.entries = std::move(ordered);
  }

  mutable ForkSafeMutex mutex_;
  ProcessMark process_;
  Optimizer optimizer_;
  TrainingLimits limits_;
  SourceFiles files_;
  Module model_;
  std::unique_ptr<Compiled> compiled_;
};

Trainer::Trainer(ModelSource model, const TrainOptions& options)
    : state_(on_ample_stack([&] { return std::make_unique<State>(std::move(model), options); })) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::vector<ValueInfo>& Trainer::inputs() const { return state_->forward.signature->inputs(); }
int Trainer::rank() const { return state_->group.rank(); }
double Trainer::step(const Feed& batch) {
  return on_ample_stack([&] { return state_->step(batch, state_->options.total_steps); });
}

void Trainer::fit(const Feed& data, const FitOptions& options) {
  if (options.batch_size < 1 || options.epochs < 1 || options.epochs > INT32_MAX ||
      options.checkpoint_every < 0)
    fail<OptionError>("the batch size, the epochs and the steps between checkpoints must be at least 1");
  Shuffler shuffler(data, options.batch_size, state_->options.seed);
  state_->group.require_same("the checkpoint", text("none to resume from after step {}", steps()));
  // A model of fixed sizes may refuse the last batch of an epoch, which is better known now.
  state_->divide(shuffler.batch(shuffler.steps_per_epoch() - 1));
  const int64_t given = state_->options.total_steps;
  const int64_t total = given > 0 ? given : options.epochs * shuffler.steps_per_epoch();
  const int64_t period = options.checkpoint_every > 0 ? options.checkpoint_every : shuffler.steps_per_epoch();
  for (int64_t done = steps(); done < total; done = steps()) {
    const double loss = on_ample_stack([&] { return state_->step(shuffler.batch(done++), total); });
    if (!options.checkpoint.empty() && (done % period == 0 || done == total))
      save_checkpoint(options.checkpoint);
    if (options.on_step) options.on_step(done, total, loss);
  }
}

int64_t Trainer::steps() const {
  const auto lock = state_->locked();
  return state_->progress.steps;
}

std::map<std::string, Tensor> Trainer::weights() {
  const auto lock = state_->locked();
  std::map<std::string, Tensor> copies;
  for (const Checkpoint::Entry& entry : state_->entries(false)) {
    if (entry.value) copies[entry.name] = entry.value.clone();
  }
  return copies;
}

void Trainer::save(const std::filesystem::path& path) {
  const auto lock = state_->locked();
  state_->save(path);
}

void Trainer::save_checkpoint(const std::filesystem::path& path) {
  const auto lock = state_->locked();
  state_->save_checkpoint(path);
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  const auto lock = state_->locked();
  state_->load_checkpoint(path);
}

std::string Trainer::describe() const {
  const auto lock = state_->locked();
  return state_->describe();
}

}  // namespace skewline
