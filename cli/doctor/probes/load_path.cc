// What a binary loads, and which other copies of cuBLAS and cuDNN it could load. The system's own
// tools answer, since only the loader knows its rules.
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/str_split.h"
#include "cli/doctor/binary/device_code.h"
#include "cli/doctor/binary/library_name.h"
#include "cli/doctor/probes/probes.h"
#include "re2/re2.h"

namespace relight::doctor {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> LinesFrom(const char* shell_command) {
  std::string text;
  if (FILE* pipe = popen(shell_command, "r")) {  // NOLINT(bugprone-command-processor)
    for (char line[4096]; std::fgets(line, sizeof(line), pipe) != nullptr;) text += line;
    pclose(pipe);
  }
  return absl::StrSplit(text, '\n');
}

// With links followed, so that one file has one name; unless that loses a library's version.
std::string RealPath(const std::string& path) {
  std::error_code error;
  const std::string real = fs::canonical(path, error);
  return error || (ParseLibraryName(path) && !ParseLibraryName(real)) ? path : real;
}

// They hold a great deal of code for chosen GPUs, and the trials speak for them.
bool IsNvidias(const std::string& path) {
  static const LazyRE2 kName = {
      "/lib(cu(blas|dnn|da|fft|rand|solver|sparse|pti|tensor|file)|"
      "nv|nccl|npp)[^/]*$"};
  return RE2::PartialMatch(path, *kName);
}

void ListLoaded(const std::string& binary, Program& program) {
  static const LazyRE2 kFound = {R"(\t(?:.+ => )?(.*/.+) \(0x[0-9a-f]+\))"};
  static const LazyRE2 kMissing = {R"(\t(.+) => not found)"};
  static const LazyRE2 kBroken = {R"(: (\S+: version `.*' not found)|shared libraries: (.+))"};
  program.set_name(binary);
  program.add_kernel_files(binary);
  setenv("RELIGHT_BINARY", RealPath(binary).c_str(), 1);  // $ORIGIN is where the real file lies.
  for (const std::string& line : LinesFrom(R"(LC_ALL=C ldd "$RELIGHT_BINARY" 2>&1)")) {
    std::string found;
    std::string unreadable;
    if (RE2::FullMatch(line, *kFound, &found)) {
      program.add_loaded(RealPath(found));
      if (!IsNvidias(found)) program.add_kernel_files(RealPath(found));
    } else if (RE2::FullMatch(line, *kMissing, &found)) {
      program.add_missing(found);
    } else if (RE2::PartialMatch(line, *kBroken, &found, &unreadable)) {
      program.set_error(found + unreadable);
    }
  }
}

void AddCopy(const std::string& path, Copy::Source source, Facts& facts) {
  std::error_code error;
  const auto name = ParseLibraryName(path);
  if (!name || !name->main || !fs::exists(path, error)) return;
  Copy& copy = *facts.add_copies();
  copy.set_path(RealPath(path));
  copy.set_source(source);
}

void AddCopiesIn(const fs::path& folder, Copy::Source source, Facts& facts) {
  std::set<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    paths.insert(entry->path());
  }
  for (const std::string& path : paths) AddCopy(path, source, facts);
}

}  // namespace

void ProbeLoadPath(const Request& request, Facts& facts) {
  if (const std::string& binary = request.known().launch().binary(); !binary.empty()) {
    ListLoaded(binary, *facts.add_programs());
    PrintFacts(facts);
  }
  if (const char* path = std::getenv("LD_LIBRARY_PATH"); path != nullptr && *path != '\0') {
    for (std::string_view folder : absl::StrSplit(path, absl::ByAnyChar(":;"))) {
      AddCopiesIn(folder.empty() ? "." : folder, Copy::LIBRARY_PATH, facts);
    }
  }
  for (const std::string& line : LinesFrom("PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>&1")) {
    if (const size_t arrow = line.find(" => "); arrow != std::string::npos) {
      AddCopy(line.substr(arrow + 4), Copy::SYSTEM, facts);
    }
  }
}

void ProbeKernelFiles(const Request& request, Facts& facts) {
  const auto& extensions = request.known().python().extensions();
  std::set<std::string> paths(extensions.begin(), extensions.end());
  for (const Program& program : request.known().programs()) {
    paths.insert(program.kernel_files().begin(), program.kernel_files().end());
  }
  for (const std::string& path : paths) {
    const absl::StatusOr<DeviceCode> code = ReadDeviceCode(path);
    if (absl::IsDataLoss(code.status())) {
      DeviceCode& damaged = *facts.add_code();
      damaged.set_path(path);
      damaged.set_error(std::string(code.status().message()));
    } else if (code.ok() && !code->units().empty()) {
      *facts.add_code() = *code;
    }
  }
}

}  // namespace relight::doctor
