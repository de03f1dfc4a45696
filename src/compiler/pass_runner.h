#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "ir/module.h"

namespace skewline {

/// A folder that gets one numbered file for each pass.
class PassDump {
 public:
  /// Makes the folder if it is missing, and removes the files of an earlier dump.
  explicit PassDump(std::filesystem::path folder);

  /// The file starts with the name, and `contents` go on from there.
  void write(std::string_view name, std::string_view contents);

 private:
  std::filesystem::path folder_;
  int count_ = 0;
};

/// Runs passes over one module, and times each. In debug builds, and where SKEWLINE_VERIFY_PASSES is set, it
/// verifies the module after each. A fault of our own is reported with the name of the guilty pass.
class PassRunner {
 public:
  /// `dump` may be null.
  explicit PassRunner(Module& module, PassDump* dump = nullptr);

  /// Calls `pass(module, arguments...)`.
  template <class Pass, class... Arguments>
  void operator()(std::string_view name, const Pass& pass, Arguments&&... arguments) {
    run(name, [&] { std::invoke(pass, module_, arguments...); });
  }

  /// Runs a pass that reaches the module by itself.
  void run(std::string_view name, FunctionRef<void()> pass);

  /// Runs the pass that fills the module. What that leaves broken is the fault of the file.
  void read(FunctionRef<void()> pass) {
    was_sound_ = false;
    run("read", pass);
  }

 private:
  Module& module_;
  PassDump* dump_;
  /// A pass is blamed only for breaking a module that was sound.
  bool was_sound_ = false;
};

}  // namespace skewline
