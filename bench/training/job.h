// What the benchmark asks of a worker, and what the worker measures. Both are files in the job's
// folder, so that they outlast a fault.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace relight::bench {

// A stack of square layers. Each has a weight and a bias, and each of those Adam's two moments.
struct ModelSize {
  static constexpr int kLayers = 75;
  static constexpr int kTensors = kLayers * 2 * 3;

  int width = 0;
  int batch = 0;
  // Update each layer during the backward pass, which spares the memory of the gradients.
  bool update_early = false;

  int64_t state_bytes() const { return int64_t{kLayers} * 3 * sizeof(float) * width * (width + 1); }
};

inline constexpr ModelSize kSmall{1296, 12288, false};  // 1.5 GB
inline constexpr ModelSize kLarge{4096, 2048, true};    // 15 GB

inline constexpr int64_t kNever = -1;

struct Job {
  ModelSize model = kSmall;
  bool with_relight = true;
  bool time_calls = false;  // In place of training.
  bool time_copies = false;
  bool standby = false;

  // It ends after this many steps or, if there are faults, soon after the last of those.
  int64_t steps = 1'000'000;
  bool to_the_end = false;  // The final save too. Otherwise the benchmark cuts it short.

  int faults = 0;
  int64_t first_fault_step = 0;
  double fault_seconds = 0;  // Between two, on average.

  // At this step it takes `ballast_bytes` of GPU memory for good; if that is 0, nearly all there
  // is.
  int64_t ballast_at = kNever;
  int64_t ballast_bytes = 0;
};

struct Record {
  enum Kind : int64_t {
    kFirstKernel,  // A process's first kernel of a step has run.
    kFirstStep,    // value: the seconds of that step, by the GPU's clock.
    kStep,         // value: seconds since the end of the step before, by the GPU's clock.
    kBoundary,     // value: the seconds of that which passed before the step's first kernel.
    kFault,        // An illegal access begins. value: the share of its step that is done.
    kFaultSeen,    // Missing if Relight saw it first.
    kRepeat,       // An audit runs this step again. Its time counts toward the next.
    kStandbyReady,
    kBallast,     // value: bytes.
    kDeviceCopy,  // value, from here on: seconds.
    kPinnedCopy,
    kPlainCall,
    kCheckedCall,
    kPlainLaunch,
    kScopedLaunch,
    kDone,  // value: a checksum of the state.
  };
  Kind kind;
  int64_t step;
  double value;
  double time;  // As Now() gives it.
};

// In seconds. Comparable between processes.
double Now();

void WriteJob(const std::string& folder, const Job& job);
Job ReadJob(const std::string& folder);

void AppendRecord(const std::string& folder, Record::Kind kind, int64_t step, double value = 0);
std::vector<Record> ReadRecords(const std::string& folder, Record::Kind kind);

}  // namespace relight::bench
