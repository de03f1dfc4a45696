#include "cli/main.h"

#include <CLI/CLI.hpp>

#include "base/text.h"
#include "cli/command.h"
#include "formats/model_sources.h"

namespace skewline::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void declare(const Argument& argument, CLI::App& app) {
  const auto add = [&]<class T>(T* target) {
    if constexpr (std::is_same_v<T, bool>) {
      app.add_flag(argument.name, *target, argument.help);
    } else {
      CLI::Option* option = app.add_option(argument.name, *target, argument.help)
                                ->type_name(argument.placeholder)
                                ->required(argument.is_required);
      option->allow_extra_args(argument.placeholder.ends_with("..."));
      if constexpr (std::is_same_v<T, int>) option->check(CLI::Range(1, INT_MAX).description(""));
    }
  };
  std::visit(add, argument.target);
}

/// Throws, with a suggestion, if the command or one of its flags does not exist.
void refuse_unknown_word(const std::vector<Command>& commands, const std::vector<std::string>& words) {
  if (words.empty() || words.front().starts_with('-')) return;
  std::vector<std::string> known;
  const auto command = std::ranges::find(commands, words.front(), &Command::name);
  if (command == commands.end()) {
    std::ranges::transform(commands, std::back_inserter(known), &Command::name);
    fail<OptionError>("there is no command '{}'{}", words.front(), suggest(words.front(), known));
  }
  std::ranges::transform(command->arguments, std::back_inserter(known), &Argument::name);
  for (const std::string& word : words) {
    if (const std::string flag = word.substr(0, word.find('='));
        flag.starts_with("--") && flag != "--" && std::ranges::count(known, flag) == 0)
      fail<OptionError>("{} has no flag '{}'{}", command->name, flag, suggest(flag, known));
  }
}

void refuse_clashing_files(const Command& command) {
  std::map<std::filesystem::path, std::string> written;
  for (const Argument& argument : command.arguments) {
    if (argument.role != Argument::Role::Written) continue;
    const std::string& path = *std::get<std::string*>(argument.target);
    if (path.empty()) continue;
    if (const auto [first, is_new] = written.emplace(resolved(path), argument.name); !is_new)
      fail<OptionError>("{} and {} both name {}", first->second, argument.name, path);
  }
  std::error_code ignored;
  std::erase_if(written, [&](const auto& entry) { return !exists(entry.first, ignored); });
  const auto model = std::ranges::find(command.arguments, Argument::Role::Model, &Argument::role);
  if (written.empty() || model == command.arguments.end()) return;
  const SourceFiles files(*std::get<std::string*>(model->target));
  for (const auto& [path, flag] : written) {
    if (files.contains(path))
      fail<OptionError>("{} names {}, which is a file of the model", flag, path.string());
  }
}

int run(int argc, char** argv) {
  CLI::App app("Skewline compiles and runs ONNX models.", "skewline");
  app.set_version_flag("--version", "skewline " SKEWLINE_VERSION);
  app.require_subcommand(0, 1);
  const std::vector<Command> commands{
      run_command(),      generate_command(), plan_command(),    bench_command(),  optimize_command(),
      quantize_command(), compile_command(),  outline_command(), inline_command(), split_command(),
      pipeline_command(), grad_command(),     train_command(),   verify_command(), devices_command()};
  for (const Command& command : commands) {
    CLI::App& parser =
        *app.add_subcommand(command.name, command.summary)->footer("Example: " + command.example);
    for (const Argument& argument : command.arguments) declare(argument, parser);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) refuse_unknown_word(commands, {argv + 1, argv + argc});
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    refuse_clashing_files(command);
    return command.run();
  }
  std::fputs(app.help().c_str(), stderr);
  return kWrongUsage;
}

int report(const char* message, int status) {
  complain(message);
  return status;
}

}  // namespace
}  // namespace skewline::cli

int skewline_main(int argc, char** argv) {
  using namespace skewline::cli;
  try {
    return run(argc, argv);
  } catch (const skewline::OptionError& error) {
    return report(error.what(), kWrongUsage);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailure);
  } catch (const std::exception& error) {
    return report(error.what(), kFailure);
  }
}
