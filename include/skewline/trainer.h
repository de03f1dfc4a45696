#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "skewline/error.h"
#include "skewline/session.h"

namespace skewline {

struct TrainOptions {
  /// "cross-entropy", "mse", or the name of an output of the model that is its mean loss.
  std::string loss = "cross-entropy";
  /// The output that the first two compare with the target. Empty for the first.
  std::string prediction{};
  /// What a batch calls the labels, or the wanted values.
  std::string target = "target";
  /// Globs over the names of the weights to train, and of the nodes that read them. Empty for all.
  std::vector<std::string> wrt{};

  /// "adamw" or "sgd".
  std::string optimizer = "adamw";
  double learning_rate = 1e-3;
  /// Of SGD, or the first beta of AdamW.
  double momentum = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  /// The most that the norm of all gradients may be. 0 for no limit.
  double clip_norm = 0;
  /// After the warm-up: "constant", or "linear" or "cosine", which reach 0 after `total_steps`.
  std::string schedule = "constant";
  int64_t warmup_steps = 0;
  /// `fit` stops after so many. With 0, it counts its own.
  int64_t total_steps = 0;

  /// For dropout and shuffling.
  int64_t seed = 0;
  bool dropout = true;
  bool freeze_batch_norm = false;

  /// Each replica takes its share of a batch in so many micro-batches, and sums their gradients.
  int accumulate = 1;
  /// "none", "stage", "layer", or "auto" for as little as fits `max_memory`.
  std::string recompute = "auto";
  /// The bytes of weights, gradients, moments and activations that one stage may hold. 0 for no limit.
  double max_memory = 0;
  /// Cores, as for a session; or "mpi", with which every rank makes the same calls with the same batches.
  std::vector<std::string> devices{};
  int stages = 0;
  int threads = 0;
  /// Copies of the pipeline among the ranks of an MPI job.
  int replicas = 0;
  /// The order of the stages' turns: "1f1b", "interleaved" or "zero-bubble".
  std::string pipeline = "1f1b";

  /// With a rank, all weights are frozen, and the products that `wrt` chooses get adapters of that rank.
  int lora = 0;
  /// An adapter's product is scaled by this over the rank. 0 stands for the rank.
  double lora_alpha = 0;
};

/// How the model does, as it would be saved, on data that it is not trained on.
struct Validation {
  /// The weights are those after so many steps.
  int64_t step = 0;
  double loss = 0;
  /// For cross-entropy: the share of the labels that are the likeliest class.
  std::optional<double> accuracy{};
};

/// The data to validate on does not suit the model.
class ValidationDataError : public InputError {
 public:
  using InputError::InputError;
};

struct FitOptions {
  int64_t batch_size = 32;
  /// Unless the trainer has `total_steps`.
  int64_t epochs = 1;
  /// Written after every `checkpoint_every` steps, or with 0 after every epoch, and at the end.
  std::filesystem::path checkpoint{};
  int64_t checkpoint_every = 0;
  /// Called after each step. What it throws ends the run.
  std::function<void(int64_t step, int64_t total, double loss)> on_step{};
  /// It is scored after each epoch and at the end.
  std::optional<Feed> validation{};
  /// Until the next step, `weights`, `save` and `validate` then use the weights whose loss was lowest.
  bool keep_best = false;
  std::function<void(const Validation&)> on_validation{};
};

/// Trains the float32 weights of a model.
class Trainer {
 public:
  explicit Trainer(ModelSource model, const TrainOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// The model's inputs, and the target.
  const std::vector<ValueInfo>& inputs() const;

  /// Updates the weights once, and returns the loss from before that. A step that fails, as one does whose
  /// loss or gradient is not finite, changes nothing.
  double step(const Feed& batch);

  /// Takes the steps that are still to come of a run over `data`, whose examples lie along the first axis and
  /// are shuffled in each epoch. Throws an OptionError if there are none, unless a checkpoint has just been
  /// loaded.
  void fit(const Feed& data, const FitOptions& options = {});

  /// Changes nothing. At most `batch_size` examples are in memory at a time.
  Validation validate(const Feed& data, int64_t batch_size = FitOptions().batch_size);

  int64_t steps() const;
  /// The step whose weights `keep_best` has chosen, or 0.
  int64_t best_step() const;
  /// 0 unless it is an MPI job. Only rank 0 writes files and gets all `weights`.
  int rank() const;

  /// Copies of those that are trained, which may be adapters, and of the running statistics.
  std::map<std::string, Tensor> weights();

  /// Writes the model, for inference, with these weights. Adapters are merged into float32 weights.
  void save(const std::filesystem::path& path);
  void save_checkpoint(const std::filesystem::path& path);
  /// With the same options, the run then goes on exactly as it would have.
  void load_checkpoint(const std::filesystem::path& path);

  /// The trained and the frozen weights, one by one or only in total, and after the first step the stages and
  /// their memory, for people to read.
  std::string describe(bool lists_weights = true) const;

 private:
  friend class TrainerInternals;
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace skewline
