// Feeds changed copies of sample files to one reader, and keeps those that crash it, hang it, or get no clear
// error.

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <random>

#include "base/mapped_file.h"
#include "base/text.h"
#include "base/unicode.h"
#include "compiler/compile.h"
#include "formats/arrays/array_streams.h"
#include "formats/arrays/zip_writer.h"
#include "formats/checkpoint.h"
#include "formats/compiled/container.h"
#include "formats/device_profile.h"
#include "formats/onnx/onnx.h"
#include "formats/part_file.h"
#include "session/compiled/lowered_image.h"
#include "session/internals.h"
#include "skewline/optimize.h"
#include "tools/sample_inputs.h"

namespace skewline {
namespace {

using Path = std::filesystem::path;

void compile_and_run(const Path& path) {
  constexpr double kMostElements = 1e6;
  optimize(path);
  Session session(path, {.threads = 1, .backend = BackendChoice::Native});
  const Signature& signature = SessionInternals::signature(session);
  for (const Port& port : signature.ports()) {
    if (port.declared.shape &&
        product(*port.declared.shape).estimate([](const std::string&) { return 3; }) > kMostElements)
      return;
  }
  session.run(sample_inputs(signature, signature.typical_sizes({}, 2, 3), 0));
}

/// Most changes keep the length, since a protobuf of another length is seldom one at all.
std::string changed(const std::vector<std::string>& samples, std::mt19937& random) {
  constexpr std::string_view kTelling("\x00\x01\x02\x03\x04\x07\x09\x7f\x80\xff-9[]{}\",=\n", 20);
  std::string bytes = samples[random() % samples.size()];
  for (auto left = 1 + random() % 3; left > 0 && !bytes.empty(); --left) {
    const size_t at = random() % bytes.size();
    const std::string& other = samples[random() % samples.size()];
    const std::string piece = other.substr(random() % other.size(), 1 + random() % 16);
    const auto kind = random() % 16;
    if (kind < 6) bytes[at] = kTelling[random() % kTelling.size()];
    if (kind >= 6 && kind < 10) bytes[at] = static_cast<char>(bytes[at] + random() % 5 - 2);
    if (kind >= 10 && kind < 12) bytes[at] = static_cast<char>(random());
    if (kind == 12) bytes.replace(at, piece.size(), piece);
    if (kind == 13) bytes.insert(at, piece);
    if (kind == 14) bytes.erase(at, piece.size());
    if (kind == 15) bytes.resize(at);
  }
  return bytes;
}

/// A changed archive nearly always fails a checksum, so most changes are to the entries in it, which are then
/// summed again.
std::string changed_entries(const std::vector<std::string>& samples, std::mt19937& random) {
  if (random() % 4 == 0) return changed(samples, random);
  const std::string& sample = samples[random() % samples.size()];
  const Path path = std::filesystem::temp_directory_path() / text("skewline-fuzz-{}.npz", getpid());
  std::ofstream(path, std::ios::binary) << sample;
  std::map<std::string, std::string> contents;
  for (const auto& [name, tensor] : read_arrays(path)) {
    const EncodedNpy npy = encode_npy(tensor);
    contents[name + ".npy"] =
        npy.header +
        std::string(reinterpret_cast<const char*>(npy.elements.bytes().data()), npy.elements.byte_size());
  }
  std::filesystem::remove(path);
  const auto any = [&] { return std::next(contents.begin(), random() % contents.size()); };
  const auto victim = any();
  const auto kind = random() % 8;
  if (kind < 5) victim->second = changed({victim->second}, random);
  if (kind == 5) victim->second = any()->second;
  if (kind == 6) contents[printable(changed({victim->first}, random)) + ".npy"] = victim->second;
  if (kind == 7) contents.erase(victim);
  std::vector<ZipEntry> entries;
  for (const auto& [name, bytes] : contents) {
    entries.push_back({name, bytes.size(), [&bytes](size_t offset, std::span<std::byte> buffer) {
                         bytes.copy(reinterpret_cast<char*>(buffer.data()), buffer.size(), offset);
                       }});
  }
  AtomicFile file(path);
  write_zip(entries, file, path);
  file.commit();
  std::string archive(MappedFile(path).text());
  std::filesystem::remove(path);
  return archive;
}

/// The same goes for a compiled model.
std::string changed_and_resealed(const std::vector<std::string>& samples, std::mt19937& random) {
  std::string bytes = changed(samples, random);
  try {
    if (random() % 4 != 0) compiled::reseal(bytes);
  } catch (const Error&) {
    return bytes;
  }
  return bytes;
}

/// Kernels trust a lowered graph that passes its checksums, so it is read and not run.
void read_both_graphs(const Path& path) {
  compiled::LoweredImage image(std::make_shared<MappedFile>(path), path);
  if (image.provenance().build == compiled::source_digest()) {
    image.load(1);
    image.finish_checks();
  }
  encode_onnx(read_onnx(path));
}

struct Target {
  const char* suffix;
  void (*read)(const Path&);
  std::string (*change)(const std::vector<std::string>& samples, std::mt19937& random) = changed;
};

Target target_named(const std::string& name) {
  const std::map<std::string, Target> targets{
      {"onnx", {".onnx", [](const Path& path) { encode_onnx(read_onnx(path)); }}},
      {"compile", {".onnx", compile_and_run}},
      {"compiled", {".skw", read_both_graphs, changed_and_resealed}},
      {"npy", {".npy", [](const Path& path) { read_arrays(path); }}},
      {"checkpoint", {".npz", [](const Path& path) { read_checkpoint(path); }, changed_entries}},
      {"part", {".part", [](const Path& path) { read_part_file(path, "", ""); }}},
      {"profile", {".json", [](const Path& path) { read_device_profile(path); }}},
      {"conn", {".conn.json", [](const Path& path) { load(path); }}},
  };
  if (!targets.contains(name)) fail("there is no target '{}'", name);
  return targets.at(name);
}

[[noreturn]] void try_many(const Target& target, const std::vector<std::string>& samples, const Path& path,
                           unsigned seed) {
  constexpr int kTries = 500;
  constexpr int kPatienceSeconds = 20;
  std::mt19937 random(seed);
  for (int attempt = 0; attempt < kTries; ++attempt) {
    std::filesystem::remove(path);
    std::ofstream(path, std::ios::binary) << target.change(samples, random);
    alarm(kPatienceSeconds);
    try {
      target.read(path);
    } catch (const Error&) {
      continue;
    } catch (const std::bad_alloc&) {
      continue;
    }
  }
  _exit(0);
}

/// With no seconds, it runs one batch, which is the same every time.
int fuzz(const std::string& name, int64_t seconds, const Path& folder) {
  const Target target = target_named(name);
  std::vector<std::string> samples;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().string().ends_with(target.suffix) && entry.path().filename().string().front() != '_')
      samples.emplace_back(MappedFile(entry).text());
  }
  if (samples.empty()) fail("{} has no file that ends in {}", folder.string(), target.suffix);
  std::ranges::sort(samples);
  std::random_device seeds;
  const Path path = folder / text("_try-{}{}", getpid(), target.suffix);
  int finds = 0;
  int batches = 0;
  for (const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
       batches == 0 || std::chrono::steady_clock::now() < end; ++batches) {
    const unsigned seed = seconds > 0 ? seeds() : 1;
    if (fork() == 0) try_many(target, samples, path, seed);
    int status = 0;
    wait(&status);
    if (status == 0) continue;
    const Path kept = folder / text("_found-{}-{}{}", name, seed, target.suffix);
    std::filesystem::rename(path, kept);
    fmt::print(stderr, "find {}, of status {}: {}\n", ++finds, status, kept.string());
  }
  std::filesystem::remove(path);
  fmt::print("{}: {} batches, {} finds\n", name, batches, finds);
  return finds == 0 ? 0 : 1;
}

}  // namespace
}  // namespace skewline

int main(int argc, char** argv) try {
  if (argc != 4)
    throw std::runtime_error(
        "usage: skewline_fuzz onnx|compile|compiled|npy|checkpoint|part|profile|conn SECONDS FOLDER");
  return skewline::fuzz(argv[1], skewline::parse_integer(argv[2], "SECONDS"), argv[3]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
