#include "compiler/pass_runner.h"

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <stdexcept>

#include "base/atomic_file.h"
#include "base/fail.h"
#include "base/stack.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace skewline {
namespace {

constexpr std::string_view kHeading = "# After ";

/// A file that only has a similar name is somebody else's.
bool is_from_a_dump(const std::filesystem::path& path) {
  const std::string name = path.stem();
  std::string line;
  return path.extension() == ".txt" && name.find_first_not_of("0123456789") == 2 && name[2] == '-' &&
         std::getline(std::ifstream(path), line) && line.starts_with(text("{}{}", kHeading, name.substr(3)));
}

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

std::string report(const Module& module, std::chrono::duration<double> time) {
  std::string contents = text(", which took {:.3f} ms: {} nodes\n\n{}", time.count() * 1e3,
                              module.graph->nodes().size(), print(*module.graph));
  for (const Function& function : module.functions)
    contents += text("\n# The function {}\n\n{}", function.name, print(*function.body));
  return contents;
}

}  // namespace

PassDump::PassDump(std::filesystem::path folder) : folder_(std::move(folder)) {
  make_folder(folder_);
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (is_from_a_dump(entry.path())) std::filesystem::remove(entry.path());
  }
}

void PassDump::write(std::string_view name, std::string_view contents) {
  AtomicFile file(folder_ / text("{:02}-{}.txt", ++count_, name));
  file.write(text("{}{}{}", kHeading, name, contents));
  file.commit();
}

PassRunner::PassRunner(Module& module, PassDump* dump)
    : module_(module), dump_(dump), was_sound_(verifies() && !defect_of(module)) {}

void PassRunner::run(std::string_view name, FunctionRef<void()> pass) {
  const auto start = std::chrono::steady_clock::now();
  try {
    run_on_ample_stack(pass);
  } catch (const std::logic_error& fault) {
    fail("the pass '{}' failed: {}", name, fault.what());
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  // The dump comes first, so that it shows a graph that the pass broke.
  if (dump_) dump_->write(name, report(module_, time));
  if (!verifies()) return;
  const std::optional<std::string> defect = defect_of(module_);
  if (defect && was_sound_) fail("the pass '{}' broke the graph: {}", name, *defect);
  was_sound_ = !defect;
}

}  // namespace skewline
