#include "skewline/trainer.h"

#include <cmath>
#include <mutex>

#include "autodiff/objective.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "formats/onnx/onnx.h"
#include "ir/copy.h"
#include "ir/elements.h"
#include "ops/random.h"
#include "training/batches.h"
#include "training/parameters.h"
#include "training/step_runner.h"

namespace skewline {

using namespace train;

namespace {

StepLimits limits_from(const TrainOptions& options, const Crew& crew, const Optimizer& optimizer) {
  constexpr int kMostMicroBatches = 1 << 16;
  if (options.accumulate < 1 || options.accumulate > kMostMicroBatches)
    fail<OptionError>("accumulate must be between 1 and {}, not {}", kMostMicroBatches, options.accumulate);
  if (!(options.max_memory >= 0)) fail<OptionError>("the memory limit must be 0 or more");
  const std::vector<std::string> ways{"none", "stage", "layer", "auto"};
  const auto way = std::ranges::find(ways, one_of(ways, options.recompute, "recompute")) - ways.begin();
  return {crew.speeds(), options.accumulate, static_cast<Recomputation>(way), options.max_memory,
          optimizer.moments()};
}

/// All that follows from the sizes of a micro-batch.
struct Compiled {
  Compiled(const ForwardPass& forward, const StepLimits& limits, Crew& crew, const Checkpoint& start)
      : plan(plan_step(forward, limits, start.sizes)),
        parameters(forward, plan, crew, limits.moments, start),
        runner(plan, crew, parameters.inputs()) {}

  StepPlan plan;
  Parameters parameters;
  StepRunner runner;
};

}  // namespace

class Trainer::State {
 public:
  State(ModelSource source, const TrainOptions& given)
      : options(given), crew(given), optimizer_(given), limits_(limits_from(given, crew, optimizer_)) {
    crew.require_same_model(source);
    crew.agree([&] {
      model_ = load(std::move(source));
      forward = prepare_forward_pass(model_, options);
    });
    progress.optimizer = optimizer_.name();
  }

  std::vector<MicroBatch> divide(const Feed& batch) {
    std::vector<MicroBatch> pieces;
    crew.agree([&] { pieces = divide_batch(forward, batch, limits_.micro_batches * crew.replicas()); });
    return pieces;
  }

  double step(const Feed& batch, int64_t total_steps) {
    const std::scoped_lock lock(mutex);
    crew.require_same_step(progress.steps, total_steps, batch);
    const double rate = optimizer_.rate(progress.steps, total_steps);
    const std::vector<MicroBatch> pieces = divide(batch);
    if (!compiled_) {
      Checkpoint start = progress;
      start.sizes.merge(forward.signature->sizes_of(pieces.front().inputs));
      compile(std::move(start));
    }
    try {
      std::vector<double> loss(1);
      crew.agree([&] { loss[0] = run(pieces); });
      crew.sum(loss);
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
      write_onnx(result, path);
    });
  }

  void save_checkpoint(const std::filesystem::path& path) {
    write_out(path, true, [&](const Checkpoint& current) { write_checkpoint(current, path); });
  }

  void load_checkpoint(const std::filesystem::path& path) {
    Checkpoint saved;
    crew.agree([&] {
      saved = read_checkpoint(path);
      try {
        fit_to_model(saved);
      } catch (const Error& error) {
        fail("cannot resume from {}: {}", path.string(), error.what());
      }
    });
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
    const StepPlan& plan = compiled_->plan;
    lines += text("Replicas: {}. Micro-batches for each: {}, planned for [{}]. Recomputed: {}.\n",
                  crew.replicas(), limits_.micro_batches, show_sizes(progress.sizes), plan.recomputed);
    for (int stage = 0; stage < crew.stages(); ++stage) {
      const int back = plan.passes.backward_turn(stage);
      lines +=
          text("stage {} on {}: {} nodes, {} of weights and their state, {} of activations\n", stage,
               crew.size() > 1 ? text("rank {}", stage) : crew.devices()[crew.device_of_stage()[stage]].name,
               plan.turns[stage].size() + (back == stage ? 0 : plan.turns[back].size()),
               show_bytes(plan.parameter_bytes[stage]), show_bytes(plan.activation_bytes[stage]));
    }
    return lines;
  }

  const TrainOptions options;
  Crew crew;
  ForwardPass forward;
  /// It has entries only from the loading of a checkpoint until the next step.
  Checkpoint progress;
  mutable std::mutex mutex;

 private:
  void compile(Checkpoint start) {
    std::unique_ptr<Compiled> fresh;
    crew.agree([&] { fresh = std::make_unique<Compiled>(forward, limits_, crew, start); });
    compiled_ = std::move(fresh);
    progress.sizes = std::move(start.sizes);
    progress.entries.clear();
  }

  /// Returns this process's part of the loss.
  double run(const std::vector<MicroBatch>& pieces) {
    std::vector<StepRunner::Values> own;
    for (size_t index = crew.replica(); index < pieces.size(); index += crew.replicas()) {
      StepRunner::Values& values = own.emplace_back(forward.module.graph->input_ports().size());
      for (size_t input = 0; input < forward.fed_inputs.size(); ++input)
        values[forward.fed_inputs[input]] = pieces[index].inputs[input];
      const uint64_t key = random_bits(random_bits(options.seed, progress.steps), index);
      values[forward.key_input] = Tensor::of<int64_t>({}, {static_cast<int64_t>(key)});
      values[forward.share_input] = Tensor::of<float>({}, {pieces[index].share});
    }
    compiled_->runner.run(own);

    double loss = 0;
    const TurnPrograms& programs = compiled_->runner.programs();
    for (size_t index = 0; index < own.size(); ++index) {
      const MicroBatch& piece = pieces[index * crew.replicas() + crew.replica()];
      if (const auto sum = programs.output(own[index], ForwardPass::kLossOutput))
        loss += single_number(*sum).value() * piece.share;
      const auto wanted = programs.output(own[index], ForwardPass::kShapeOutput);
      if (forward.loss != Loss::OfModel && wanted &&
          integers_of(*wanted) != piece.inputs.back().tensor().shape())
        fail<InputError>("input '{}': expected the shape [{}], but got {}", options.target,
                         join(integers_of(*wanted)), skewline::describe(piece.inputs.back()));
    }
    return loss;
  }

  /// An update can overflow although its gradients did not, and that must not replace a good file.
  void write_out(const std::filesystem::path& path, bool with_moments,
                 FunctionRef<void(const Checkpoint&)> write) {
    Checkpoint current = progress;
    current.entries = entries(with_moments);
    crew.agree([&] {
      if (crew.rank() != 0) return;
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

  Optimizer optimizer_;
  StepLimits limits_;
  Module model_;
  std::unique_ptr<Compiled> compiled_;
};

Trainer::Trainer(ModelSource model, const TrainOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::vector<ValueInfo>& Trainer::inputs() const { return state_->forward.signature->inputs(); }
int Trainer::rank() const { return state_->crew.rank(); }
double Trainer::step(const Feed& batch) { return state_->step(batch, state_->options.total_steps); }

void Trainer::fit(const Feed& data, const FitOptions& options) {
  if (options.batch_size < 1 || options.epochs < 1 || options.epochs > INT32_MAX ||
      options.checkpoint_every < 0)
    fail<OptionError>("the batch size, the epochs and the steps between checkpoints must be at least 1");
  Shuffler shuffler(data, options.batch_size, state_->options.seed);
  // A model of fixed sizes may refuse the last batch of an epoch, which is better known now.
  state_->divide(shuffler.batch(shuffler.steps_per_epoch() - 1));
  const int64_t given = state_->options.total_steps;
  const int64_t total = given > 0 ? given : options.epochs * shuffler.steps_per_epoch();
  const int64_t period = options.checkpoint_every > 0 ? options.checkpoint_every : shuffler.steps_per_epoch();
  for (int64_t done = steps(); done < total; done = steps()) {
    const double loss = state_->step(shuffler.batch(done++), total);
    if (!options.checkpoint.empty() && (done % period == 0 || done == total))
      save_checkpoint(options.checkpoint);
    if (options.on_step) options.on_step(done, total, loss);
  }
}

int64_t Trainer::steps() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->progress.steps;
}

std::map<std::string, Tensor> Trainer::weights() {
  const std::scoped_lock lock(state_->mutex);
  std::map<std::string, Tensor> copies;
  for (const Checkpoint::Entry& entry : state_->entries(false)) {
    if (entry.value) copies[entry.name] = entry.value.clone();
  }
  return copies;
}

void Trainer::save(const std::filesystem::path& path) {
  const std::scoped_lock lock(state_->mutex);
  state_->save(path);
}

void Trainer::save_checkpoint(const std::filesystem::path& path) {
  const std::scoped_lock lock(state_->mutex);
  state_->save_checkpoint(path);
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  const std::scoped_lock lock(state_->mutex);
  state_->load_checkpoint(path);
}

std::string Trainer::describe() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->describe();
}

}  // namespace skewline
