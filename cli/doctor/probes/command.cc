// Finds the binary or Python interpreter that a command line will run, without running it.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "cli/doctor/probes/probes.h"
#include "re2/re2.h"

namespace relight::doctor {
namespace {

namespace fs = std::filesystem;

using Words = std::vector<std::string>;

constexpr int kMaxDepth = 8;  // A script may name itself as its interpreter.

bool NameMatches(const std::string& path, const char* pattern) {
  return RE2::FullMatch(fs::path(path).filename().string(), pattern);
}

bool IsPython(const std::string& path) { return NameMatches(path, R"((python|pypy)[\d.]*t?)"); }

bool IsRunnable(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0;
}

// Links stay as they are: a virtual environment's interpreter is one.
std::string Which(const std::string& name) {
  if (absl::StrContains(name, '/')) return IsRunnable(name) ? name : "";
  const char* folders = std::getenv("PATH");
  for (std::string_view folder : absl::StrSplit(folders ? folders : "/bin:/usr/bin", ':')) {
    const fs::path path = fs::path(folder.empty() ? "." : folder) / name;
    if (IsRunnable(path)) return path;
  }
  return "";
}

std::string StartOf(const std::string& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return "";
  std::string text(1 << 20, '\0');
  text.resize(std::ifstream(path).read(text.data(), text.size()).gcount());
  return text;
}

// Where several frameworks are installed, as on Colab, only the script's own are of interest.
void NoteFrameworks(const Words& words, Launch& launch) {
  constexpr std::pair<const char*, const char*> kSigns[] = {
      {"torch", R"((import|from) +(torch|lightning|pytorch_lightning)\b)"},
      {"jax", R"((import|from) +(jax|flax)\b)"},
      {"tensorflow", R"((import|from) +tensorflow\b)"},
  };
  std::string source;
  for (const std::string& word : words) {
    source += "\n" + (absl::EndsWith(word, ".py") ? StartOf(word) : word);
  }
  for (const auto& [framework, sign] : kSigns) {
    if (RE2::PartialMatch(source, RE2(sign, RE2::Latin1))) launch.add_mentioned(framework);
  }
}

// The interpreter's words from a script's first lines.
Words InterpreterOf(const std::string& script) {
  // What pip writes where the interpreter's path is long or has a space in it.
  static const LazyRE2 kByShell = {R"(^#!/bin/sh\n'''exec' ["']?([^"'\n]+?)["']? "\$0")",
                                   RE2::Latin1};
  if (std::string python; RE2::PartialMatch(script, *kByShell, &python)) return {python};
  if (!absl::StartsWith(script, "#!")) return {};
  return absl::StrSplit(script.substr(2, script.find('\n') - 2), absl::ByAnyChar(" \t\r"),
                        absl::SkipEmpty());
}

// Drops a launcher and its options. What it runs is the next word that names a program.
Words SkipLauncher(const Words& words, Launch& launch) {
  const bool is_env = NameMatches(words[0], "env");
  for (auto word = words.begin() + 1; word != words.end(); ++word) {
    std::string name;
    if (is_env && RE2::PartialMatch(*word, R"(^(\w+)=)", &name)) {
      launch.add_environment(*word);
      setenv(name.c_str(), word->c_str() + name.size() + 1, 1);
      continue;
    }
    if (absl::StartsWith(*word, "-")) continue;
    // In `srun -J test`, the job's name happens to be a system program's too.
    const std::string path = Which(*word);
    const bool after_option = RE2::FullMatch(word[-1], "-[^=]+");
    const bool is_value = path.empty() || (RE2::PartialMatch(path, "^(/usr)?/s?bin/") &&
                                           path != *word && !IsPython(path));
    if (after_option ? !is_value : is_env || !path.empty()) return {word, words.end()};
  }
  return {};
}

void Resolve(Words words, Launch& launch) {
  const std::string first = words[0];
  for (int depth = 0; depth < kMaxDepth && !words.empty(); ++depth) {
    const std::string path = Which(words[0]);
    if (path.empty()) return launch.set_not_found(words[0]);
    if (IsPython(path)) {
      NoteFrameworks(words, launch);
      return launch.set_python(path);
    }
    // These choose the program, or its environment, only as they run.
    if (NameMatches(path,
                    "(ba|da|z|k|c|tc)?sh|uv|poetry|pixi|conda|(micro)?mamba|make|docker|"
                    "apptainer|singularity")) {
      break;
    }
    if (NameMatches(path,
                    "env|nohup|nice|time|timeout|stdbuf|setsid|taskset|numactl|srun|"
                    R"((mpirun|mpiexec)(\.\w+)?)")) {
      words = SkipLauncher(words, launch);
      continue;
    }
    const std::string start = StartOf(path);
    if (absl::StartsWith(start, "\177ELF")) return launch.set_binary(path);
    const Words interpreter = InterpreterOf(start);
    if (interpreter.empty()) break;
    words[0] = path;
    words.insert(words.begin(), interpreter.begin(), interpreter.end());
  }
  launch.set_opaque(first);
}

}  // namespace

void ProbeCommand(const Request& request, Facts& facts) {
  Launch& launch = *facts.mutable_launch();
  if (!request.command().empty()) {
    Resolve({request.command().begin(), request.command().end()}, launch);
  }
  if (request.python().empty()) return;
  launch.clear_opaque();
  launch.set_python(Which(request.python()));
  if (launch.python().empty()) launch.set_not_found(request.python());
}

}  // namespace relight::doctor
