// Reads what a diagnostic rerun recorded. The files come from a faulty program: trust nothing.
#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/message.h"
#include "proto/json.h"
#include "re2/re2.h"
#include "recovery/diagnosis/diagnosis.h"
#include "recovery/diagnosis/records.h"

namespace relight {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxLine = 16 << 10;  // Room for the name of a deeply templated kernel.
constexpr size_t kMaxField = 1000;
constexpr size_t kMaxFiles = 4096;

// Calls `visit` on each line, a long one piece by piece, until it returns false.
void ForEachLine(const fs::path& path, const std::function<bool(std::string_view)>& visit) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return;
  std::ifstream file(path);
  std::array<char, kMaxLine> line{};
  while (file.getline(line.data(), line.size()).gcount() > 0) {
    if (!visit(absl::StripAsciiWhitespace(line.data()))) return;
    if (!file.bad()) file.clear();
  }
}

// Oldest first: of several ranks, the first to fault is the cause.
std::vector<fs::path> RecordsIn(const std::string& directory, std::string_view prefix) {
  std::vector<std::pair<fs::file_time_type, fs::path>> dated;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end;
       entry != end && dated.size() < kMaxFiles; entry.increment(error)) {
    if (absl::StartsWith(entry->path().filename().string(), prefix)) {
      dated.emplace_back(entry->last_write_time(error), entry->path());
    }
  }
  std::sort(dated.begin(), dated.end());
  std::vector<fs::path> paths;
  paths.reserve(dated.size());
  for (auto& [time, path] : dated) paths.push_back(std::move(path));
  return paths;
}

std::string Demangled(const std::string& symbol) {
  // Without the prefix a kernel called `f` would become the type `float`.
  if (!absl::StartsWith(symbol, "_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name == nullptr ? symbol : name.get();
}

std::string Tidy(std::string_view text) {
  return absl::StrCat(Printable(ValidUtf8(text.substr(0, kMaxField))),
                      text.size() > kMaxField ? "..." : "");
}

// One frame of a device backtrace, as CUDA 12 and later or as CUDA 11 print it.
bool ParseFrame(std::string_view frame, std::string& function, std::string& location) {
  static const LazyRE2 kNew = {R"((.+)\+0x[[:xdigit:]]+(?: in (.+:\d+))?)", RE2::Latin1};
  static const LazyRE2 kOld = {R"(0x[[:xdigit:]]+ in (?:(.+?:\d+):)?(.+))", RE2::Latin1};
  return RE2::FullMatch(frame, *kNew, &function, &location) ||
         RE2::FullMatch(frame, *kOld, &location, &function);
}

// The first report that has a place in device code. Otherwise it may set `why_not`.
Diagnosis ReadSanitizerLog(const fs::path& path, std::string& why_not) {
  Diagnosis found;
  std::string previous;
  ForEachLine(path, [&](std::string_view line) {
    if (!absl::ConsumePrefix(&line, "=========")) return true;
    const bool indented = absl::StartsWith(line, "  ");
    line = absl::StripAsciiWhitespace(line);
    std::string function;
    std::string location;
    if (found.kernel.empty()) {
      if (absl::ConsumePrefix(&line, "at ") && ParseFrame(line, function, location)) {
        found = {function, location, previous};
      } else if (absl::ConsumePrefix(&line, "Error: ")) {
        why_not = absl::StrCat("compute-sanitizer failed: ", line,
                               ". Set RELIGHT_DIAGNOSE_WITH=trace to do without it");
      }
      if (!indented) previous = line;
    } else if (absl::ConsumePrefix(&line, "Device Frame:")) {
      // The fault may be in a function that the kernel called. The outermost frame is the kernel.
      if (ParseFrame(absl::StripAsciiWhitespace(line), function, location)) found.kernel = function;
    } else if (absl::StartsWith(line, "by thread") || absl::StartsWith(line, "and is")) {
      absl::StrAppend(&found.detail, " ", line);
    } else if (absl::StartsWith(line, "Access") || absl::StartsWith(line, "Address")) {
      absl::StrAppend(&found.detail, ": ", absl::AsciiStrToLower(line.substr(0, 1)),
                      line.substr(1));
    }
    return found.kernel.empty() || (indented && found.detail.size() < kMaxField);
  });
  if (found.kernel == "__assertfail") {
    why_not =
        "a device-side assert failed, and compute-sanitizer did not say in which kernel. Set "
        "RELIGHT_DIAGNOSE_WITH=trace";
    return {};
  }
  return found;
}

std::string DescribeError(std::string_view number) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"700", "an illegal memory access"}, {"702", "a timeout"},
      {"710", "a device-side assert"},     {"714", "a stack error"},
      {"715", "an illegal instruction"},   {"716", "a misaligned address"},
      {"717", "an invalid address space"}, {"718", "an invalid program counter"},
  };
  std::string_view name = "a launch failure";
  for (const auto& [code, text] : kNames) {
    if (code == number) name = text;
  }
  return absl::StrCat(name, " (CUDA error ", number, ")");
}

Diagnosis ReadTrace(const fs::path& path, std::string& why_not) {
  Diagnosis found;
  ForEachLine(path, [&](std::string_view line) {
    if (absl::ConsumePrefix(&line, records::kUnable)) {
      why_not = line;
    } else if (absl::ConsumePrefix(&line, records::kError)) {
      found.detail = DescribeError(line);
      why_not = found.detail + " came before any kernel was launched";
    } else if (line == records::kGraph) {
      why_not = found.detail +
                " came from a CUDA graph, whose kernels are not traced one by one. Install "
                "compute-sanitizer (in the CUDA toolkit), or turn graphs off (in JAX: "
                "XLA_FLAGS=--xla_gpu_enable_command_buffer=)";
    } else if (absl::ConsumePrefix(&line, records::kKernel)) {
      found.kernel = Demangled(std::string(line));
    } else if (absl::ConsumePrefix(&line, records::kBegins)) {
      found.source_location = line;
    }
    return true;
  });
  if (!found.source_location.empty()) {
    found.detail +=
        "; the line is where the kernel begins, and compute-sanitizer finds the exact one";
  }
  return found;
}

// The driver's report of a failed device assert. Its function may be one that the kernel called.
Diagnosis ReadAssert(const std::vector<std::string>& output_files) {
  // It may follow the "]" of a progress bar directly.
  static const LazyRE2 kAssert = {
      R"(([^\s:\]]+:\d+): (.+): block: (\[[\d,]+\]), thread: (\[[\d,]+\]) (Assertion .* failed))",
      RE2::Latin1};
  Diagnosis found;
  for (const std::string& path : output_files) {
    ForEachLine(path, [&](std::string_view line) {
      std::string block;
      std::string thread;
      if (!absl::StrContains(line, "Assertion") ||
          !RE2::PartialMatch(line, *kAssert, &found.source_location, &found.kernel, &block, &thread,
                             &found.detail)) {
        return true;
      }
      absl::StrAppend(&found.detail, " in thread ", thread, " of block ", block);
      return false;
    });
    if (!found.kernel.empty()) break;
  }
  return found;
}

}  // namespace

absl::StatusOr<Diagnosis> ReadDiagnosis(const std::string& directory,
                                        const std::vector<std::string>& output_files) {
  const auto logs = RecordsIn(directory, records::kSanitizerLog);
  const auto traces = RecordsIn(directory, records::kTrace);
  std::string why_not = "the rerun recorded nothing: it ended before it used the GPU";
  if (!traces.empty()) why_not = "no kernel faulted in the rerun";
  if (!logs.empty()) {
    why_not =
        "compute-sanitizer saw no kernel fault. If it was too slow to reach the fault, set "
        "RELIGHT_DIAGNOSE_WITH=trace";
  }
  ForEachLine(fs::path(directory) / records::kNoMeans, [&](std::string_view line) {
    why_not = line;
    return false;
  });

  Diagnosis found;
  for (const fs::path& log : logs) {
    if (found.kernel.empty()) found = ReadSanitizerLog(log, why_not);
  }
  for (const fs::path& trace : traces) {
    if (found.kernel.empty()) found = ReadTrace(trace, why_not);
  }
  if (Diagnosis asserted = ReadAssert(output_files); !asserted.kernel.empty()) {
    if (!found.kernel.empty()) asserted.kernel = found.kernel;
    found = std::move(asserted);
  }
  if (found.kernel.empty()) return absl::NotFoundError(Tidy(why_not));
  return Diagnosis{Tidy(found.kernel), Tidy(found.source_location), Tidy(found.detail)};
}

}  // namespace relight
