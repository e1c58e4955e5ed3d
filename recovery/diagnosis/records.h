// The files that a diagnostic rerun leaves in its directory.
#pragma once

namespace relight::records {

// Why the command was left as it is.
inline constexpr char kNoMeans[] = "no-means.txt";

// These two are followed by a process id.
inline constexpr char kSanitizerLog[] = "sanitizer-";
inline constexpr char kTrace[] = "trace-";

// Tells the tracer the directory.
inline constexpr char kDirectoryVariable[] = "RELIGHT_TRACE_DIR";

// A trace is lines that start with one of these keys.
inline constexpr char kWatching[] = "watching";
inline constexpr char kUnable[] = "unable ";  // Why it cannot watch.
inline constexpr char kError[] = "error ";    // CUDA's number for the fault.
inline constexpr char kKernel[] = "kernel ";  // Mangled.
inline constexpr char kGraph[] = "graph";     // In place of a kernel.
inline constexpr char kBegins[] = "begins ";  // FILE:LINE of the kernel's first instruction.

}  // namespace relight::records
