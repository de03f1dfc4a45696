#include "backends/ort/lent_files.h"

#include <list>
#include <mutex>
#include <set>

#include "base/mapped_file.h"
#include "ir/copy.h"
#include "ir/tensor_storage.h"

namespace skewline::ort {
namespace {

using Compile = std::function<std::unique_ptr<Program>(Module)>;
using Files = std::set<const MappedFile*>;

Files files_of(const Module& part) {
  Files files;
  part.graph->for_each_graph([&](const Graph& graph) {
    for (const Value* constant : graph.constants()) files.insert(TensorStorage::file(constant->tensor));
    for (const Port& port : graph.input_ports()) {
      if (port.fallback) files.insert(TensorStorage::file(port.fallback));
    }
  });
  files.erase(nullptr);
  return files;
}

class RecompilingProgram final : public Program {
 public:
  RecompilingProgram(Module part, Files lent, Compile compile)
      : part_(std::move(part)), lent_(std::move(lent)), compile_(std::move(compile)) {
    hold_and_compile();
  }

  std::vector<Datum> run(std::span<const Datum> inputs) override {
    const std::list<MappedFile::Hold> holds = hold_and_compile();
    return program_->run(inputs);
  }

  Datum upload(size_t input, const Datum& value) override {
    std::unique_lock lock(replacing_);
    const std::shared_ptr<Program> program = program_;
    lock.unlock();
    return program ? program->upload(input, value) : value;
  }

 private:
  /// While the result lasts, the program reads no file that has changed.
  std::list<MappedFile::Hold> hold_and_compile() {
    std::list<MappedFile::Hold> holds;
    std::erase_if(lent_, [&](const MappedFile* file) {
      if (holds.emplace_back(*file).is_in_time()) return false;
      file->require_intact();
      holds.pop_back();
      replace(nullptr);
      return true;
    });
    if (!program_) replace(compile_(clone(part_)));
    return holds;
  }

  void replace(std::shared_ptr<Program> program) {
    const std::scoped_lock lock(replacing_);
    program_ = std::move(program);
  }

  Module part_;
  Files lent_;
  Compile compile_;
  std::shared_ptr<Program> program_;
  /// Uploads come on other threads than runs.
  std::mutex replacing_;
};

}  // namespace

std::unique_ptr<Program> compile_surviving_overwrites(Module part, Compile compile) {
  Files files = files_of(part);
  if (files.empty()) return compile(std::move(part));
  return std::make_unique<RecompilingProgram>(std::move(part), std::move(files), std::move(compile));
}

}  // namespace skewline::ort
