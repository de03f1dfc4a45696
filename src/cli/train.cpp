#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "formats/model_sources.h"
#include "skewline/trainer.h"

namespace skewline::cli {
namespace {

struct TrainFlags {
  std::string model;
  std::string data;
  std::string output;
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

int run(const TrainFlags& flags) {
  if (flags.checkpoint.empty() && (flags.resumes || flags.checkpoint_every > 0))
    fail<OptionError>("--resume and --checkpoint-every need --checkpoint");
  if (resolved(flags.output) == resolved(flags.data) ||
      (!flags.checkpoint.empty() && (resolved(flags.checkpoint) == resolved(flags.data) ||
                                     resolved(flags.checkpoint) == resolved(flags.output))))
    fail<OptionError>("--data, --output and --checkpoint must name different files");
  Trainer trainer(flags.model, options_from(flags));
  const bool speaks = trainer.rank() == 0;
  for (const std::string& file : {flags.output, flags.checkpoint}) {
    if (speaks && !file.empty()) check_writable(file);
  }
  const Feed data = read_feed(flags.data, trainer.inputs());
  if (flags.resumes && std::filesystem::exists(flags.checkpoint)) trainer.load_checkpoint(flags.checkpoint);

  const int64_t before = trainer.steps();
  std::optional<Progress> progress;
  std::optional<double> last_loss;
  const auto report = [&](int64_t step, int64_t total, double loss) {
    last_loss = loss;
    if (!speaks) return;
    if (flags.as_json) {
      print(text("{{\"step\": {}, \"loss\": {}}}\n", step, loss));
      return;
    }
    if (!progress) progress.emplace(total - before, "steps");
    progress->show(step - before, text(", loss {:.4g}", loss));
  };
  try {
    trainer.fit(data, {flags.batch_size, flags.epochs, flags.checkpoint, flags.checkpoint_every, report});
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", flags.data, error.what());
  }
  progress.reset();
  trainer.save(flags.output);
  if (speaks && !flags.as_json) {
    print(text("{}Steps: {}, of which {} now.{}\n", trainer.describe(), trainer.steps(),
               trainer.steps() - before, last_loss ? text(" The last loss was {:.6g}.", *last_loss) : ""));
  }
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
          {"--wrt", &options.wrt, "Train only the weights whose names match (default: all)", "GLOB"},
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
          {"--replicas", &options.replicas, "Copies of the pipeline among the MPI ranks", "N"},
          {"--threads", &options.threads, "Threads of this process (default: one per core)", "N"},
          {"--json", &flags->as_json, "Print a line of JSON with the loss of each step"},
      },
      [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
