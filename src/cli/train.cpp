#include <unistd.h>

#include <cmath>

#include "base/atomic_file.h"
#include "base/text.h"
#include "cli/command.h"
#include "formats/model_sources.h"
#include "skewline/trainer.h"
#include "tools/plan/plan_page.h"

namespace skewline::cli {
namespace {

struct TrainFlags {
  std::string model;
  std::string data;
  std::string validation;
  bool keeps_best = false;
  std::string output;
  std::string html;
  TrainOptions options;
  int batch_size = 32;
  int epochs = 1;
  int steps = 0;
  std::string warmup_steps = "0";
  std::string seed = "0";
  bool no_dropout = false;
  std::string checkpoint;
  int checkpoint_every = 0;
  bool resumes = false;
  std::string max_memory;
  std::string devices;
  bool as_json = false;
};

TrainOptions options_from(const TrainFlags& flags) {
  TrainOptions options = flags.options;
  options.total_steps = flags.steps;
  options.warmup_steps = parse_integer(flags.warmup_steps, "--warmup-steps");
  options.seed = parse_integer(flags.seed, "--seed");
  options.dropout = !flags.no_dropout;
  if (!flags.max_memory.empty()) options.max_memory = parse_bytes(flags.max_memory, "--max-memory");
  if (!flags.devices.empty()) options.devices = {flags.devices};
  return options;
}

/// A run may take hours, and must not fail only then.
void check_writable(const std::filesystem::path& file) {
  if (std::filesystem::is_directory(file)) fail("cannot write {}: it is a folder", file.string());
  if (access(folder_of(file).c_str(), W_OK) != 0)
    fail("cannot write {}: {}", file.string(), last_system_error());
}

void check_files(const TrainFlags& flags) {
  if (flags.checkpoint.empty() && (flags.resumes || flags.checkpoint_every > 0))
    fail<OptionError>("--resume and --checkpoint-every need --checkpoint");
  if (flags.keeps_best && flags.validation.empty()) fail<OptionError>("--keep-best needs --validation");
  const std::array files{&flags.output, &flags.checkpoint, &flags.html, &flags.data, &flags.validation};
  constexpr size_t kWritten = 3;
  for (size_t index = 0; index < kWritten; ++index) {
    for (const std::string* other : std::span(files).subspan(index + 1)) {
      if (!files[index]->empty() && !other->empty() && resolved(*files[index]) == resolved(*other))
        fail<OptionError>(
            "--data, --output and --checkpoint must name different files, as must --validation and --html");
    }
  }
}

/// Shows the steps and the validations of a run.
class TrainingReport {
 public:
  TrainingReport(const TrainFlags& flags, const Trainer& trainer)
      : flags_(flags), trainer_(trainer), before_(trainer.steps()) {
    if (speaks() && !flags.as_json) print(trainer.describe());
  }

  void step(int64_t step, int64_t total, double loss) {
    last_loss_ = loss;
    if (!speaks()) return;
    if (step == before_ + 1 && !flags_.html.empty()) {
      AtomicFile page(flags_.html);
      page.write(plan_page(trainer_, std::filesystem::path(flags_.model).filename()));
      page.commit();
    }
    if (flags_.as_json) return print(text("{{\"step\": {}, \"loss\": {}}}\n", step, loss));
    if (!progress_) {
      bar_start_ = step - 1;
      progress_.emplace(total - bar_start_, "steps");
    }
    progress_->show(step - bar_start_, text(", loss {:.4g}", loss));
  }

  void validation(const Validation& result) {
    if (!speaks()) return;
    progress_.reset();
    if (flags_.as_json) {
      return print(text("{{\"step\": {}, \"validation_loss\": {}{}}}\n", result.step,
                        std::isfinite(result.loss) ? text("{}", result.loss) : "null",
                        result.accuracy ? text(", \"validation_accuracy\": {}", *result.accuracy) : ""));
    }
    print(text("After step {}: validation loss {:.6g}{}\n", result.step, result.loss,
               result.accuracy ? text(", accuracy {:.2f}%", 100 * *result.accuracy) : ""));
  }

  void end() {
    progress_.reset();
    if (!speaks() || flags_.as_json) return;
    print(text("{}Steps: {}, of which {} now.{}{}\n", trainer_.describe(false), trainer_.steps(),
               trainer_.steps() - before_, last_loss_ ? text(" The last loss was {:.6g}.", *last_loss_) : "",
               trainer_.best_step() > 0 ? text(" Kept the weights of step {}.", trainer_.best_step()) : ""));
  }

 private:
  bool speaks() const { return trainer_.rank() == 0; }

  const TrainFlags& flags_;
  const Trainer& trainer_;
  int64_t before_;
  std::optional<Progress> progress_;
  int64_t bar_start_ = 0;
  std::optional<double> last_loss_;
};

int run(const TrainFlags& flags) {
  check_files(flags);
  Trainer trainer(flags.model, options_from(flags));
  for (const std::string& file : {flags.output, flags.checkpoint, flags.html}) {
    if (trainer.rank() == 0 && !file.empty()) check_writable(file);
  }
  const Feed data = read_feed(flags.data, trainer.inputs());
  FitOptions fit{flags.batch_size, flags.epochs, flags.checkpoint, flags.checkpoint_every};
  if (!flags.validation.empty()) fit.validation = read_feed(flags.validation, trainer.inputs());
  fit.keep_best = flags.keeps_best;
  if (flags.resumes && std::filesystem::exists(flags.checkpoint)) trainer.load_checkpoint(flags.checkpoint);

  TrainingReport report(flags, trainer);
  fit.on_step = std::bind_front(&TrainingReport::step, &report);
  fit.on_validation = std::bind_front(&TrainingReport::validation, &report);
  try {
    trainer.fit(data, fit);
  } catch (const ValidationDataError& error) {
    fail<InputError>("{}: {}", flags.validation, error.what());
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", flags.data, error.what());
  }
  trainer.save(flags.output);
  report.end();
  return 0;
}

}  // namespace

Command train_command() {
  const auto flags = std::make_shared<TrainFlags>();
  TrainOptions& options = flags->options;
  return {
      "train",
      "Train or fine-tune a model's weights",
      "skewline train model.onnx --data digits.npz --output trained.onnx --epochs 20 --schedule cosine",
      {
          model_argument(flags->model, "An ONNX file"),
          {"--data", &flags->data,
           "A .npz file of the inputs and the target, with examples along the first axis", "FILE", true},
          {"--output", &flags->output, "The trained model, which may replace MODEL", "OUT", true},
          {"--loss", &options.loss, "cross-entropy (default), mse, or an output of the model", "LOSS"},
          {"--prediction", &options.prediction, "The output to compare with the target (default: the first)",
           "OUTPUT"},
          {"--target", &options.target, "The array of labels or wanted values (default: target)", "NAME"},
          {"--wrt", &options.wrt,
           "Train only the weights whose names, or whose nodes' names, match (default: all)", "GLOB"},
          {"--lora", &options.lora,
           "Freeze all weights, and train adapters of this rank on the products that --wrt chooses", "RANK"},
          {"--lora-alpha", &options.lora_alpha,
           "Scale the adapters by this over the rank (default: the rank)", "X"},
          {"--validation", &flags->validation, "A .npz file like --data, which is scored after each epoch",
           "FILE"},
          {"--keep-best", &flags->keeps_best, "Write the weights whose validation loss was lowest"},
          {"--batch-size", &flags->batch_size, "Examples in a step (default: 32)", "N"},
          {"--epochs", &flags->epochs, "Passes over the data (default: 1)", "N"},
          {"--steps", &flags->steps, "Steps in all, instead of --epochs", "N"},
          {"--optimizer", &options.optimizer, "adamw (default) or sgd", "NAME"},
          {"--learning-rate", &options.learning_rate, "At its peak (default: 0.001)", "X"},
          {"--momentum", &options.momentum, "Of SGD, or the first beta of AdamW (default: 0.9)", "X"},
          {"--beta2", &options.beta2, "Of AdamW (default: 0.999)", "X"},
          {"--epsilon", &options.epsilon, "Of AdamW (default: 1e-8)", "X"},
          {"--weight-decay", &options.weight_decay, "Of every trained weight (default: 0)", "X"},
          {"--clip-norm", &options.clip_norm, "The most that the norm of all gradients may be", "X"},
          {"--schedule", &options.schedule, "constant (default), or linear or cosine down to 0", "NAME"},
          {"--warmup-steps", &flags->warmup_steps, "Steps over which the rate rises first", "N"},
          {"--seed", &flags->seed, "For shuffling and dropout (default: 0)", "N"},
          {"--no-dropout", &flags->no_dropout, "Let Dropout nodes pass everything"},
          {"--freeze-batch-norm", &options.freeze_batch_norm, "Use the running statistics, and keep them"},
          file_argument("--checkpoint", flags->checkpoint,
                        "Write the state of training here after each epoch"),
          {"--checkpoint-every", &flags->checkpoint_every, "Write it after every so many steps instead", "N"},
          {"--resume", &flags->resumes, "Go on from the checkpoint, if there is one"},
          {"--accumulate", &options.accumulate, "Take each batch in this many micro-batches per replica",
           "N"},
          {"--recompute", &options.recompute, "none, stage, layer, or auto (default) for as little as fits",
           "WHAT"},
          {"--max-memory", &flags->max_memory, "What one stage may hold, such as 2GiB", "BYTES"},
          {"--devices", &flags->devices, "Cores, such as cpu:0,cpu:1, or mpi (default: all allowed cores)",
           "LIST"},
          {"--stages", &options.stages, "Pipeline stages (default: one per device)", "N"},
          {"--pipeline", &options.pipeline, "1f1b (default), interleaved or zero-bubble", "ORDER"},
          {"--replicas", &options.replicas, "Copies of the pipeline among the MPI ranks", "N"},
          {"--threads", &options.threads, "Threads of this process (default: one per core)", "N"},
          {"--json", &flags->as_json, "Print a line of JSON for each step and each validation"},
          file_argument("--html", flags->html, "Also write a page that draws the schedule of a step"),
      },
      [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
