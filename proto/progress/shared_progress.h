// The memory that a worker shares with its supervisor, so that progress costs no message.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace relight {

// The supervisor makes one, zeroed, for each process. The GPU writes into it and so can a wild
// pointer: readers trust nothing in it to be in range or terminated.
struct alignas(4096) SharedProgress {
  static constexpr int kStreams = 64;
  static constexpr int kScopes = 1024;
  static constexpr int kScopeNameBytes = 64;

  enum Phase : uint32_t {
    kStartingUp = 0,  // Up to the end of the restore. Nothing below is set yet.
    kInStep,
    kBetweenLoops,  // In an epoch's own code, such as validation.
    kSaving,        // Relight itself waits for a tier.
    kAfterLoop,
  };

  std::atomic<uint32_t> phase;
  std::atomic<int64_t> first_step;   // Where this attempt began.
  std::atomic<int64_t> host_step;    // The step that the host is queueing.
  std::atomic<int64_t> steps_done;   // Written by the GPU, in stream order, where there is one.
  std::atomic<int64_t> total_steps;  // 0 if unknown.

  std::atomic<int64_t> last_boundary_ns;  // MonotonicNanos() at the latest change of step or phase.
  std::atomic<int64_t> longest_gap_ns;    // The longest time between two of those.
  std::atomic<int32_t> hang_timeout_suspensions;

  // As of the latest boundary: the time since this run's first, and what Relight took of it.
  std::atomic<int64_t> trained_ns;
  std::atomic<int64_t> cost_ns;
  // For the next attempt: the budget that is not spent yet, and how long training waited for the
  // last checkpoint that the worker wrote itself.
  std::atomic<int64_t> credit_ns;
  std::atomic<int64_t> write_ns;

  // Set by either side: the worker saves at its next step boundary, and leaves.
  std::atomic<int32_t> stop_signal;
  // 1 once the worker's exit handlers run. A wrapper can hide its exit code, but not this.
  std::atomic<int32_t> exiting;
  std::atomic<int32_t> exit_code;  // Before that, the code of this step's latest error.
  // When it closed its run, refused to go on or began to exit. Of several ranks, the first is
  // blamed.
  std::atomic<int64_t> left_ns;

  // Who is writing a checkpoint while the worker lives. Each would sweep the other's files away.
  enum DiskWriter : uint32_t { kNobody = 0, kWorker, kHelper = 0x48454c50 };
  std::atomic<uint32_t> disk_writer;

  // For each stream, the scope that the GPU is in: an index into scope_names, or 0 for none.
  std::atomic<uint32_t> stream_scopes[kStreams];
  char scope_names[kScopes][kScopeNameBytes];
};

// The scopes that the GPU was in when it last wrote, joined by " or "; empty if none.
std::string ActiveScopes(const SharedProgress& progress);

}  // namespace relight
