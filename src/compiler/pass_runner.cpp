#include "compiler/pass_runner.h"

#include <chrono>
#include <cstdlib>
#include <optional>
#include <stdexcept>

#include "base/atomic_file.h"
#include "base/fail.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace skewline {
namespace {

bool verifies() {
#ifdef NDEBUG
  return std::getenv("SKEWLINE_VERIFY_PASSES") != nullptr;
#else
  return true;
#endif
}

std::optional<std::string> defect_of(const Module& module) try {
  verify_structure(module);
  return std::nullopt;
} catch (const Error& defect) {
  return defect.what();
}

std::string report(const Module& module, std::string_view pass, std::chrono::duration<double> time) {
  std::string contents = text("# After {}, which took {:.3f} ms: {} nodes\n\n{}", pass, time.count() * 1e3,
                              module.graph->nodes().size(), print(*module.graph));
  for (const Function& function : module.functions)
    contents += text("\n# The function {}\n\n{}", function.name, print(*function.body));
  return contents;
}

}  // namespace

PassDump::PassDump(std::filesystem::path folder) : folder_(std::move(folder)) { make_folder(folder_); }

void PassDump::write(std::string_view name, std::string_view contents) {
  AtomicFile file(folder_ / text("{:02}-{}.txt", ++count_, name));
  file.write(contents);
  file.commit();
}

PassRunner::PassRunner(Module& module, PassDump* dump)
    : module_(module), dump_(dump), was_sound_(verifies() && !defect_of(module)) {}

void PassRunner::run(std::string_view name, FunctionRef<void()> pass) {
  const auto start = std::chrono::steady_clock::now();
  try {
    pass();
  } catch (const std::logic_error& fault) {
    fail("the pass '{}' failed: {}", name, fault.what());
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  // The dump comes first, so that it shows a graph that the pass broke.
  if (dump_) dump_->write(name, report(module_, name, time));
  if (!verifies()) return;
  const std::optional<std::string> defect = defect_of(module_);
  if (defect && was_sound_) fail("the pass '{}' broke the graph: {}", name, *defect);
  was_sound_ = !defect;
}

}  // namespace skewline
