// Measures the log classifier's rate and peak memory. Usage: explain_bench [MEGABYTES]
#include <sys/resource.h>

#include <cstdio>
#include <ctime>
#include <functional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/exit_code.h"
#include "recovery/classify/classifier.h"

namespace relight {
namespace {

constexpr size_t kFeedBytes = 64 << 10;  // What a pipe holds.
constexpr size_t kBodyBytes = 16 * kFeedBytes;

struct Workload {
  const char* name;
  std::function<std::string(int)> piece;
  const char* head = "";
  const char* tail = "\n";
};

std::string StepLine(int i) {
  return absl::StrFormat("step %d | train loss %.4f | lr %.2e | grad norm %.3f | %d tokens/s\n", i,
                         9.0 / (i + 2), 3e-4, 1.0 + i % 97 / 50.0, 180'000 + i % 911);
}

const Workload kWorkloads[] = {
    {"step lines", StepLine},
    {"logger lines",
     [](int i) { return "[rank0]: 2025-01-02 03:04:05,678 INFO [trainer.py:212] " + StepLine(i); }},
    {"lines that say error",
     [](int i) {
       return absl::StrFormat(
           "epoch %d: validation error %.2f%%, GPU memory 31.2 GB, saving checkpoint\n", i,
           70.0 / (i + 1));
     }},
    {"progress bars",
     [](int i) {
       return absl::StrFormat(
           "\r\x1b[32mEpoch 3: %d%%|█████     | %d/90000 [01:02<03:04, 9.1it/s]\x1b[0m", i % 100,
           i);
     }},
    {"one endless line", [](int i) { return absl::StrFormat("%.4f, ", 1.0 / (i + 1)); }},
    {"notebook image", [](int i) { return absl::StrFormat("%08X", i * 2654435761U); },
     R"({"cells":[{"outputs":[{"data":{"image/png":")", R"("}},{"text":")"},
    {"nothing but errors",
     [](int i) { return absl::StrFormat("[rank%d]: ValueError: sample %d is empty\n", i % 8, i); }},
};

bool Measure(const Workload& workload, int megabytes) {
  std::string body;
  for (int i = 0; body.size() < kBodyBytes; ++i) body += workload.piece(i);
  LogClassifier classifier;
  const std::clock_t start = std::clock();
  classifier.Feed(LogClassifier::kStdout, workload.head);
  size_t bytes = 0;
  for (; bytes < megabytes * size_t{1'000'000}; bytes += body.size()) {
    for (size_t at = 0; at < body.size(); at += kFeedBytes) {
      classifier.Feed(LogClassifier::kStdout, std::string_view(body).substr(at, kFeedBytes));
      if (classifier.SawStickyError()) return false;
    }
  }
  classifier.Feed(LogClassifier::kStdout, workload.tail);
  classifier.Feed(LogClassifier::kStdout, "CUDA error: an illegal memory access was encountered");
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  const double fed = bytes / 1e6;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  absl::PrintF("%-22s %8.0f %16.0f %15.1f\n", workload.name, fed, fed / seconds,
               usage.ru_maxrss * 1024 / 1e6);
  return classifier.Explain().kind == pb::CONTEXT_FAULT;
}

}  // namespace
}  // namespace relight

int main(int argc, char** argv) {
  int megabytes = 1000;
  if (argc > 2 || (argc == 2 && (!absl::SimpleAtoi(argv[1], &megabytes) || megabytes <= 0))) {
    absl::FPrintF(stderr, "Usage: %s [MEGABYTES]\n", argv[0]);
    return relight::kExitUsage;
  }
  absl::PrintF("%-22s %8s %16s %15s\n", "log", "MB", "MB/s of one core", "peak MB so far");
  for (const relight::Workload& workload : relight::kWorkloads) {
    if (relight::Measure(workload, megabytes)) continue;
    absl::FPrintF(stderr, "wrong verdict for %s\n", workload.name);
    return 1;
  }
  return 0;
}
