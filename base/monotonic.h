#pragma once

#include <cstdint>
#include <ctime>

namespace relight {

// Comparable between the processes of one machine. Safe in a signal handler.
inline int64_t MonotonicNanos() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace relight
