#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "base/fail.h"
#include "cli/terminal.h"
#include "skewline/session.h"

namespace skewline::cli {

/// A positional argument if its name has no dashes. Only main.cpp knows the parser, which is slow to compile.
struct Argument {
  std::string name;
  std::variant<bool*, int*, double*, std::string*, std::vector<std::string>*> target;
  std::string help;
  /// What stands for its value in the help. If it ends in dots, the flag takes several.
  std::string placeholder{};
  bool is_required = false;
  /// The main program sees to it that no file is written over another that the command uses.
  enum class Role : uint8_t { Other, Model, Written } role = Role::Other;
};

/// The positional argument of a command that runs a model.
Argument model_argument(std::string& path,
                        std::string help = "An ONNX file, or the .conn.json file of its parts");
/// A flag that names a file to write, which is no model.
Argument file_argument(std::string name, std::string& path, std::string help, bool is_required = false);

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Argument> arguments;
  /// Returns the exit status. It owns what the arguments point to.
  std::function<int()> run;
};

Argument hint_argument(std::vector<std::string>& hints);
std::map<std::string, int64_t> parse_hints(const std::vector<std::string>& hints);

Argument carry_argument(std::vector<std::string>& carries);
std::map<std::string, std::string> parse_carries(const std::vector<std::string>& carries);

/// The flags of every command that makes a session.
class SessionFlags {
 public:
  std::vector<Argument> added_to(std::vector<Argument> arguments);
  SessionOptions options() const;

 private:
  std::string devices_;
  int stages_ = 0;
  int threads_ = 0;
  int replicas_ = 0;
  std::vector<std::string> carries_;
  std::string backend_ = "auto";
  std::vector<std::string> hints_;
  std::string max_memory_;
  std::string ort_library_;
  std::vector<std::string> ort_plugins_;
  std::vector<std::string> provider_options_;
};

Argument ort_library_argument(std::string& path);
Argument ort_plugin_argument(std::vector<std::string>& paths);

/// An array of a .npz file has its input's name. That of a .npy file has none, and is the model's only input.
std::string input_named(const std::string& array, const std::string& path,
                        const std::vector<ValueInfo>& inputs);
Feed read_feed(const std::string& path, const std::vector<ValueInfo>& inputs);

/// Replaces this process with Python, which runs a module of the package. `why` starts the error if it
/// cannot.
[[noreturn]] void become_python(const std::string& module, std::vector<std::string> words,
                                std::string_view why);

// Each is in the file of its name.
Command run_command();
Command generate_command();
Command plan_command();
Command bench_command();
Command optimize_command();
Command quantize_command();
Command compile_command();
Command outline_command();
Command inline_command();
Command split_command();
Command pipeline_command();
Command grad_command();
Command train_command();
Command verify_command();
Command devices_command();

}  // namespace skewline::cli
