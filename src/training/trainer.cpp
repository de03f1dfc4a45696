#include "skewline/trainer.h"

#include <cmath>
#include <mutex>
#include <set>

#include "base/fork.h"
#include "base/memory.h"
#include "base/stack.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "formats/onnx/onnx_draft.h"
#include "ops/calls.h"
#include "ops/random.h"
#include "runtime/executable.h"
#include "training/description.h"
#include "training/parameters.h"
#include "training/saved_state.h"
#include "training/validation.h"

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
  return {group.speeds(),     options.accumulate,  static_cast<Recomputation>(way),
          options.max_memory, optimizer.moments(), group.pipeline()};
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
      // An adapter belongs to one call of a function.
      model_ = options.lora > 0 ? load(std::move(source), inline_functions) : load(std::move(source));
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

  /// In pieces no larger than the micro-batches of such a batch.
  std::vector<MicroBatch> divide_validation(const Feed& data, int64_t batch_size) const try {
    const int64_t each = divide_up(batch_size, limits_.micro_batches * group.replicas());
    return divide_batch(forward, data, divide_up(count_examples(data), each));
  } catch (const InputError& error) {
    throw ValidationDataError(error.what());
  }

  /// Scores the best weights, or else the latest. Rank 0 does the work.
  Validation validate(const std::vector<MicroBatch>& pieces, bool of_best) try {
    const std::vector<Checkpoint::Entry> weights = of_best ? progress.best : entries(false);
    Validation result;
    group.agree([&] {
      if (group.rank() != 0) return;
      if (!validator_) validator_.emplace(model_, options);
      result = validator_->score(pieces, weights, group.whole_device(),
                                 compiled_ ? compiled_->both.weights : WeightStore());
    });
    std::vector figures{result.loss, result.accuracy.value_or(0)};
    group.sum(figures);
    return {of_best ? progress.best_step : progress.steps, figures[0],
            forward.loss == Loss::CrossEntropy ? std::optional(figures[1]) : std::nullopt};
  } catch (const InputError& error) {
    throw ValidationDataError(error.what());
  }

  void keep_as_best() {
    progress.best = entries(false);
    progress.best_step = progress.steps;
    for (Checkpoint::Entry& entry : progress.best)
      entry = {entry.name, group.rank() == 0 ? entry.value.clone() : Tensor()};
  }

  double step(const Feed& batch, int64_t total_steps, bool keeps_best) {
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
      shows_best = has_just_resumed = false;
      if (!keeps_best) {
        progress.best_step = 0;
        progress.best.clear();
      }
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

  std::vector<Checkpoint::Entry> shown_entries() { return shows_best ? progress.best : entries(false); }

  void save(const std::filesystem::path& path) {
    write_out(path, shown_entries(), [&](const Checkpoint& current) {
      write_onnx(trained_model(model_, options, current.entries), path, files_);
    });
  }

  void save_checkpoint(const std::filesystem::path& path) {
    write_out(path, entries(true),
              [&](const Checkpoint& current) { write_checkpoint(current, path, files_); });
  }

  void load_checkpoint(const std::filesystem::path& path) {
    // A rank that has no checkpoint goes straight on to `fit`, and is noticed here.
    group.require_same("the checkpoint", "one to resume from");
    Checkpoint saved;
    group.agree([&] {
      saved = read_checkpoint(path);
      try {
        fit_to_model(saved, forward, optimizer_);
      } catch (const Error& error) {
        fail("cannot resume from {}: {}", path.string(), error.what());
      }
    });
    group.require_same_start(saved);
    // The next step plans for the same sizes as the run that wrote it, and so sums in the same order.
    compiled_.reset();
    progress = std::move(saved);
    shows_best = false;
    has_just_resumed = true;
  }

  std::string describe(bool lists_weights) const {
    return describe_weights(model_, forward, optimizer_.name(), lists_weights) +
           (compiled_ ? describe_stages(compiled_->both, group, limits_.micro_batches, progress.sizes) : "");
  }

  std::optional<TrainerInternals::Schedule> schedule() const {
    if (!compiled_) return std::nullopt;
    return estimate_schedule(compiled_->both, group, limits_.micro_batches, progress.sizes);
  }

  const TrainOptions options;
  ProcessGroup group;
  ForwardPass forward;
  /// It has entries only from the loading of a checkpoint until the next step.
  Checkpoint progress;
  /// Whether callers get the best weights, as they do from the end of a run that kept those until the next
  /// step.
  bool shows_best = false;
  bool has_just_resumed = false;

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
    for (size_t index = group.replica(); index < pieces.size(); index += group.replicas()) {
      const uint64_t key = random_bits(random_bits(options.seed, progress.steps), index);
      pending.push_back(compiled_->executable->submit(inputs_of(forward, pieces[index], key)));
    }
    // They end in order, and this thread sleeps through all but the last.
    if (!pending.empty()) pending.back().wait();
    compiled_->executable->park();

    double loss = 0;
    for (size_t index = 0; index < pending.size(); ++index)
      loss += loss_of(forward, pieces[index * group.replicas() + group.replica()], pending[index].get());
    return loss;
  }

  /// An update can overflow although its gradients did not, and that must not replace a good file.
  void write_out(const std::filesystem::path& path, std::vector<Checkpoint::Entry> written,
                 FunctionRef<void(const Checkpoint&)> write) {
    Checkpoint current = progress;
    current.entries = std::move(written);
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

  mutable ForkSafeMutex mutex_;
  ProcessMark process_;
  Optimizer optimizer_;
  TrainingLimits limits_;
  SourceFiles files_;
  Module model_;
  std::unique_ptr<Compiled> compiled_;
  std::optional<Validator> validator_;
};

Trainer::Trainer(ModelSource model, const TrainOptions& options)
    : state_(on_ample_stack([&] { return std::make_unique<State>(std::move(model), options); })) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::vector<ValueInfo>& Trainer::inputs() const { return state_->forward.signature->inputs(); }
int Trainer::rank() const { return state_->group.rank(); }
double Trainer::step(const Feed& batch) {
  return on_ample_stack([&] { return state_->step(batch, state_->options.total_steps, false); });
}

void Trainer::fit(const Feed& data, const FitOptions& options) {
  if (options.batch_size < 1 || options.epochs < 1 || options.epochs > INT32_MAX ||
      options.checkpoint_every < 0)
    fail<OptionError>("the batch size, the epochs and the steps between checkpoints must be at least 1");
  if (options.keep_best && !options.validation)
    fail<OptionError>("keeping the best weights needs data to validate on");
  Shuffler shuffler(data, options.batch_size, state_->options.seed);
  state_->group.require_same("the checkpoint", text("none to resume from after step {}", steps()));
  // A model of fixed sizes may refuse the last batch of an epoch, which is better known now.
  state_->divide(shuffler.batch(shuffler.steps_per_epoch() - 1));
  const int64_t given = state_->options.total_steps;
  const int64_t total = given > 0 ? given : options.epochs * shuffler.steps_per_epoch();
  if (const auto lock = state_->locked(); state_->progress.steps >= total && !state_->has_just_resumed) {
    fail<OptionError>("this run ends at step {}, and the trainer has taken {} already; {}", total,
                      state_->progress.steps,
                      given > 0 ? "to go on, load its checkpoint into a trainer with more total steps"
                                : text("epochs count from its first step, so ask for {} or more to go on",
                                       state_->progress.steps / shuffler.steps_per_epoch() + 1));
  }
  state_->group.require_same(
      "validation", text("{}, keeping the best: {}", options.validation.has_value(), options.keep_best));
  std::vector<MicroBatch> held_out;
  if (options.validation)
    state_->group.agree(
        [&] { held_out = state_->divide_validation(*options.validation, options.batch_size); });
  // The best so far are scored again, since the data may be other than it was.
  double least_loss = HUGE_VAL;
  if (const auto lock = state_->locked(); options.keep_best && state_->progress.best_step > 0)
    least_loss = on_ample_stack([&] { return state_->validate(held_out, true); }).loss;
  const auto validate = [&] {
    const auto lock = state_->locked();
    const Validation result = on_ample_stack([&] { return state_->validate(held_out, false); });
    if (options.keep_best && result.loss < least_loss) {
      least_loss = result.loss;
      state_->keep_as_best();
    }
    return result;
  };

  const int64_t period = options.checkpoint_every > 0 ? options.checkpoint_every : shuffler.steps_per_epoch();
  const auto show_best = [&] {
    const auto lock = state_->locked();
    state_->shows_best = options.keep_best && state_->progress.best_step > 0;
  };
  try {
    for (int64_t done = steps(); done < total; done = steps()) {
      const double loss =
          on_ample_stack([&] { return state_->step(shuffler.batch(done++), total, options.keep_best); });
      const bool validates = options.validation && (done % shuffler.steps_per_epoch() == 0 || done == total);
      const Validation result = validates ? validate() : Validation();
      if (!options.checkpoint.empty() && (done % period == 0 || done == total))
        save_checkpoint(options.checkpoint);
      if (options.on_step) options.on_step(done, total, loss);
      if (validates && options.on_validation) options.on_validation(result);
    }
  } catch (...) {
    // A run that diverges or is stopped early needs its best weights most.
    show_best();
    throw;
  }
  show_best();
}

Validation Trainer::validate(const Feed& data, int64_t batch_size) {
  if (batch_size < 1) fail<OptionError>("the batch size must be at least 1");
  const auto lock = state_->locked();
  std::vector<MicroBatch> pieces;
  state_->group.agree([&] { pieces = state_->divide_validation(data, batch_size); });
  return on_ample_stack([&] { return state_->validate(pieces, state_->shows_best); });
}

int64_t Trainer::best_step() const {
  const auto lock = state_->locked();
  return state_->shows_best ? state_->progress.best_step : 0;
}

int64_t Trainer::steps() const {
  const auto lock = state_->locked();
  return state_->progress.steps;
}

std::map<std::string, Tensor> Trainer::weights() {
  const auto lock = state_->locked();
  std::map<std::string, Tensor> copies;
  for (const Checkpoint::Entry& entry : state_->shown_entries()) {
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

std::string Trainer::describe(bool lists_weights) const {
  const auto lock = state_->locked();
  return state_->describe(lists_weights);
}

std::optional<TrainerInternals::Schedule> TrainerInternals::schedule(const Trainer& trainer) {
  const auto lock = trainer.state_->locked();
  return trainer.state_->schedule();
}

}  // namespace skewline
