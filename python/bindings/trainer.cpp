#include "skewline/trainer.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "bindings.h"
#include "gil.h"
#include "skewline/grad.h"

namespace skewline::python {
namespace {

void bind_options(nb::module_& module) {
  nb::class_<TrainOptions>(module, "TrainOptions")
      .def(nb::init<>())
      .def_rw("loss", &TrainOptions::loss)
      .def_rw("prediction", &TrainOptions::prediction)
      .def_rw("target", &TrainOptions::target)
      .def_rw("wrt", &TrainOptions::wrt)
      .def_rw("optimizer", &TrainOptions::optimizer)
      .def_rw("learning_rate", &TrainOptions::learning_rate)
      .def_rw("momentum", &TrainOptions::momentum)
      .def_rw("beta2", &TrainOptions::beta2)
      .def_rw("epsilon", &TrainOptions::epsilon)
      .def_rw("weight_decay", &TrainOptions::weight_decay)
      .def_rw("clip_norm", &TrainOptions::clip_norm)
      .def_rw("schedule", &TrainOptions::schedule)
      .def_rw("warmup_steps", &TrainOptions::warmup_steps)
      .def_rw("total_steps", &TrainOptions::total_steps)
      .def_rw("seed", &TrainOptions::seed)
      .def_rw("dropout", &TrainOptions::dropout)
      .def_rw("freeze_batch_norm", &TrainOptions::freeze_batch_norm)
      .def_rw("accumulate", &TrainOptions::accumulate)
      .def_rw("recompute", &TrainOptions::recompute)
      .def_prop_rw(
          "max_memory", [](const TrainOptions& options) { return text("{}", options.max_memory); },
          [](TrainOptions& options, const std::string& size) {
            options.max_memory = parse_bytes(size, "max_memory");
          })
      .def_rw("devices", &TrainOptions::devices)
      .def_rw("stages", &TrainOptions::stages)
      .def_rw("threads", &TrainOptions::threads)
      .def_rw("replicas", &TrainOptions::replicas)
      .def_rw("pipeline", &TrainOptions::pipeline)
      .def_rw("lora", &TrainOptions::lora)
      .def_rw("lora_alpha", &TrainOptions::lora_alpha);
  nb::class_<Validation>(module, "Validation")
      .def_ro("step", &Validation::step)
      .def_ro("loss", &Validation::loss)
      .def_ro("accuracy", &Validation::accuracy);
}

void open_trainer(Trainer* self, nb::handle model, const TrainOptions& options) {
  ModelSource source = source_from(model);
  const GilRelease unlocked;
  new (self) Trainer(std::move(source), options);
}

void fit(Trainer& trainer, const Feed& data, int64_t batch_size, int64_t epochs, const OutputPath& checkpoint,
         int64_t checkpoint_every, nb::handle on_step, const std::optional<Feed>& validation, bool keep_best,
         nb::handle on_validation) try {
  GilRelease unlocked;
  const auto call = [&](nb::handle callback, auto... arguments) {
    const GilRelease::Pause locked(unlocked);
    callback(std::move(arguments)...);
  };
  trainer.fit(data, {batch_size, epochs, checkpoint.value_or(""), checkpoint_every,
                     [&](int64_t step, int64_t total, double loss) { call(on_step, step, total, loss); },
                     validation, keep_best, [&](const Validation& result) { call(on_validation, result); }});
} catch (const ValidationDataError& error) {
  fail<InputError>("the validation data: {}", error.what());
}

std::map<std::string, Datum> weights_of(Trainer& trainer) {
  const std::map<std::string, Tensor> weights = trainer.weights();
  return {weights.begin(), weights.end()};
}

}  // namespace

void bind_trainer(nb::module_& module) {
  using Unlocked = nb::call_guard<GilRelease>;
  bind_options(module);
  nb::class_<Trainer>(module, "Trainer")
      .def("__init__", open_trainer)
      .def("inputs", &Trainer::inputs, nb::rv_policy::copy)
      .def("step", &Trainer::step, Unlocked())
      .def("fit", fit, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg())
      .def("validate", &Trainer::validate, Unlocked())
      .def("best_step", &Trainer::best_step, Unlocked())
      .def("steps", &Trainer::steps, Unlocked())
      .def("rank", &Trainer::rank)
      .def("weights", weights_of, Unlocked())
      .def("save", &Trainer::save, Unlocked())
      .def("save_checkpoint", &Trainer::save_checkpoint, Unlocked())
      .def("load_checkpoint", &Trainer::load_checkpoint, Unlocked())
      .def("describe", &Trainer::describe, Unlocked());
  module.def(
      "grad",
      [](nb::handle model, const OutputPath& output, const std::string& loss,
         const std::vector<std::string>& globs) {
        return transform(model, output, [&](auto&&... given) {
          return grad(std::move(given)..., GradOptions{loss, globs});
        });
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace skewline::python
