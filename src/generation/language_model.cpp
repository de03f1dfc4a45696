#include "skewline/language_model.h"

#include "base/fork.h"
#include "base/stack.h"
#include "base/text.h"
#include "generation/decoders/ports.h"
#include "generation/scheduler.h"
#include "ir/elements.h"

namespace skewline {

using generation::Job;
using generation::Scheduler;

namespace {

void refuse_fork(const ProcessMark& process) {
  if (process.is_inherited()) fail("a language model cannot be used in a forked process; open it there anew");
}

}  // namespace

struct Generation::State {
  Scheduler& scheduler() const {
    refuse_fork(process);
    return *shared_scheduler;
  }

  ~State() {
    if (!process.is_inherited()) shared_scheduler->cancel(*job);
  }

  std::shared_ptr<Scheduler> shared_scheduler;
  std::shared_ptr<Job> job;
  ProcessMark process{};
};

Generation::Generation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<Token> Generation::next() { return state_->scheduler().next(*state_->job); }
bool Generation::wait_for(std::chrono::milliseconds time) {
  return state_->scheduler().wait_for(*state_->job, time);
}
void Generation::cancel() { state_->scheduler().cancel(*state_->job); }
StopReason Generation::stop_reason() const { return state_->scheduler().stop_reason(*state_->job); }
int64_t Generation::reused_tokens() const {
  return static_cast<int64_t>(state_->scheduler().reused(*state_->job));
}

struct LanguageModel::State {
  State(const std::filesystem::path& path, const SessionOptions& options)
      : folder(generation::ModelFolder::read(path)),
        decoder(generation::open_decoder(folder, options)),
        context(std::min<size_t>(folder.context, decoder->limits().length)),
        encoder_inputs(decoder->encoder_inputs()),
        scheduler(make_threaded<Scheduler>(*decoder)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  /// A generation may keep the scheduler after the decoder has gone.
  ~State() { scheduler->close(); }

  const ValueInfo* encoder_input(std::string_view name) const {
    const auto found = std::ranges::find(encoder_inputs, name, &ValueInfo::name);
    return found == encoder_inputs.end() ? nullptr : &*found;
  }

  void check_tokens(std::span<const Token> tokens, std::string_view what) const {
    for (const Token token : tokens) {
      if (token < 0 || token >= folder.vocabulary)
        fail<InputError>("{} the token {}, but the model's are from 0 to {}", what, token,
                         folder.vocabulary - 1);
    }
  }

  void check_prompt(std::span<const Token> prompt) const {
    if (prompt.size() > context) {
      fail<InputError>(
          "the prompt has {} tokens, but {} only {}", prompt.size(),
          std::cmp_less(context, folder.context) ? "max_memory leaves room for" : "the model's context holds",
          context);
    }
    check_tokens(prompt, "the prompt has");
  }

  generation::Sequence start_sequence(std::span<const Token> prompt, const Feed& inputs) const {
    check_prompt(prompt);
    generation::Sequence sequence{{prompt.begin(), prompt.end()}};
    Feed& own = sequence.encoder_inputs;
    for (const auto& [name, input] : inputs) own[name] = input.tensor().clone();
    if (encoder_inputs.empty() && !own.empty())
      fail<InputError>("the model has no encoder, so it takes no input '{}'", own.begin()->first);
    const ValueInfo* ids = encoder_input(generation::kIdsPort);
    const bool encodes_prompt = ids && !own.contains(ids->name);
    if (prompt.empty() && (encoder_inputs.empty() || encodes_prompt)) fail<InputError>("the prompt is empty");
    if (encoder_inputs.empty()) return sequence;

    if (encodes_prompt)
      own[ids->name] =
          integer_tensor(ids->dtype, {1, std::ssize(prompt)}, std::exchange(sequence.tokens, {}));
    if (const ValueInfo* mask = encoder_input(generation::kMaskPort);
        ids && mask && !own.contains(mask->name)) {
      const Tensor& given = own[ids->name].tensor();
      own[mask->name] = integer_tensor(mask->dtype, given.shape(), std::vector<int64_t>(given.size(), 1));
    }
    decoder->check_encoder_inputs(own);
    if (sequence.tokens.empty()) sequence.tokens = {folder.decoder_start.value()};
    return sequence;
  }

  generation::ModelFolder folder;
  std::unique_ptr<generation::Decoder> decoder;
  size_t context;
  std::vector<ValueInfo> encoder_inputs;
  std::shared_ptr<Scheduler> scheduler;
  ProcessMark process;
};

LanguageModel::LanguageModel(const std::filesystem::path& folder, const SessionOptions& options)
    : state_(on_ample_stack([&] { return make_threaded<State>(folder, options); })) {}

LanguageModel::LanguageModel(LanguageModel&&) noexcept = default;
LanguageModel& LanguageModel::operator=(LanguageModel&&) noexcept = default;
LanguageModel::~LanguageModel() = default;

Generation LanguageModel::generate(std::span<const Token> prompt, const GenerationOptions& options) {
  const State& model = *state_;
  refuse_fork(model.process);
  const int64_t wanted = options.max_tokens.value_or(INT64_MAX);
  if (wanted < 0) fail<OptionError>("max_tokens must be 0 or more, not {}", wanted);
  if (options.stop_tokens) model.check_tokens(*options.stop_tokens, "stop_tokens has");
  generation::Sequence sequence = model.start_sequence(prompt, options.inputs);
  const size_t length = sequence.tokens.size();
  generation::Script script = model.folder.script;
  // The positions of forced tokens count from the token that the decoder starts with.
  if (sequence.tokens.front() != model.folder.decoder_start) script.forced.clear();
  const size_t count = rank() == 0 ? static_cast<size_t>(wanted) : 0;
  const bool fits = count <= model.context - length;
  const auto job = std::make_shared<Job>(
      std::move(sequence), generation::Sampler(model.folder.sampling, options, std::move(script), length),
      options.stop_tokens.value_or(model.folder.stop_tokens), fits ? length + count : model.context,
      fits ? StopReason::MaxTokens : StopReason::ContextFull);
  Generation started(std::make_unique<Generation::State>(model.scheduler, job));
  model.scheduler->add(job);
  return started;
}

int64_t LanguageModel::vocabulary_size() const { return state_->folder.vocabulary; }
int64_t LanguageModel::context_length() const { return static_cast<int64_t>(state_->context); }
const std::filesystem::path& LanguageModel::folder() const { return state_->folder.root; }
bool LanguageModel::has_encoder() const { return !state_->encoder_inputs.empty(); }
bool LanguageModel::encodes_prompt() const { return state_->encoder_input(generation::kIdsPort) != nullptr; }
int LanguageModel::rank() const { return state_->decoder->rank(); }
std::string LanguageModel::describe() const { return state_->decoder->describe(); }

void LanguageModel::close() {
  if (state_->process.is_inherited()) return;
  state_->scheduler->close();
  state_->decoder->close();
}

}  // namespace skewline
