// The file in memory into which the processes of one attempt write their stacks, as text.
// python/startup/_relight_startup/stacks.py has the same constants.
#pragma once

#include <cstdint>

namespace relight {

// Holds a path in /proc, since launchers close the descriptors that they do not know.
inline constexpr char kStackFileVariable[] = "_RELIGHT_STACKS";
inline constexpr char kStackFileName[] = "relight-stacks";

// Real-time signals that no runtime is known to use. No process goes on after either.
inline constexpr int kNativeStacksSignal = 58;
inline constexpr int kPythonStacksSignal = 59;

// The file is sparse, and each process has its own two parts, so writers need no lock.
inline constexpr int64_t kStackPartBytes = 4 << 20;
constexpr int64_t PythonStacksOffset(int64_t pid) { return 2 * pid * kStackPartBytes; }
constexpr int64_t NativeStacksOffset(int64_t pid) { return (2 * pid + 1) * kStackPartBytes; }

}  // namespace relight
