#include "training/optimizer.h"

#include <cmath>
#include <numbers>

#include "base/text.h"

namespace skewline::train {

std::string one_of(const std::vector<std::string>& choices, const std::string& word, std::string_view what) {
  std::string lowered = lower_case(word);
  if (std::ranges::count(choices, lowered) == 0)
    fail<OptionError>("{} must be one of {}, not '{}'", what, join(choices), word);
  return lowered;
}

Optimizer::Optimizer(const TrainOptions& options)
    : options_(options),
      is_adamw_(one_of({"adamw", "sgd"}, options.optimizer, "the optimizer") == "adamw"),
      schedule_(one_of({"constant", "linear", "cosine"}, options.schedule, "the schedule")) {
  for (const auto& [what, value] : {std::pair{"the learning rate", options.learning_rate},
                                    {"the weight decay", options.weight_decay},
                                    {"the norm to clip to", options.clip_norm},
                                    {"the number of warm-up steps", options.warmup_steps},
                                    {"the number of steps", options.total_steps}}) {
    if (!std::isfinite(value) || value < 0) fail<OptionError>("{} must be 0 or more, not {}", what, value);
  }
  for (const auto& [what, value] : {std::pair{"the momentum", options.momentum}, {"beta2", options.beta2}}) {
    if (!(value >= 0 && value < 1))
      fail<OptionError>("{} must be at least 0 and below 1, not {}", what, value);
  }
  if (!std::isnormal(static_cast<float>(options.epsilon)) || options.epsilon < 0)
    fail<OptionError>("epsilon must be above 0, not {}", options.epsilon);
}

double Optimizer::rate(int64_t done, int64_t total) const {
  const int64_t warmup = options_.warmup_steps;
  if (schedule_ != "constant" && total == 0)
    fail<OptionError>("a {} schedule needs the total number of steps", schedule_);
  if (done < warmup)
    return options_.learning_rate * static_cast<double>(done + 1) / static_cast<double>(warmup);
  if (schedule_ == "constant") return options_.learning_rate;
  const double gone =
      done >= total ? 1 : static_cast<double>(done - warmup) / static_cast<double>(total - warmup);
  return options_.learning_rate *
         (schedule_ == "linear" ? 1 - gone : (1 + std::cos(std::numbers::pi * gone)) / 2);
}

cpu::UpdateFactors Optimizer::factors(int64_t done, double rate, double gradient_norm) const {
  const double scale =
      options_.clip_norm > 0 ? std::min(options_.clip_norm / (gradient_norm + 1e-6), 1.0) : 1;
  return {.rate = static_cast<float>(rate),
          .gradient_scale = static_cast<float>(scale),
          .weight_decay = static_cast<float>(options_.weight_decay),
          .first_decay = options_.momentum,
          .second_decay = options_.beta2,
          .epsilon = static_cast<float>(options_.epsilon),
          .first_correction = 1 - std::pow(options_.momentum, done + 1),
          .second_correction = 1 - std::pow(options_.beta2, done + 1)};
}

}  // namespace skewline::train
