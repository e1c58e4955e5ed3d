#include "recovery/stacks/request.h"

#include <csignal>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/progress/stack_file.h"

namespace relight {
namespace {

constexpr absl::Duration kTimeToAnswer = absl::Seconds(3);  // For each kind of stack.
constexpr absl::Duration kLookInterval = absl::Milliseconds(5);

std::string Trimmed(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

std::string KernelWaits(const Descendant& process) {
  std::string text;
  for (const Descendant& thread : process.Threads()) {
    const std::string wait = thread.Read("wchan");
    absl::StrAppend(&text, "  Thread ", thread.proc_id, " (", Trimmed(thread.Read("comm")),
                    ") is in state ", std::string(1, thread.state));
    absl::StrAppend(&text, wait.size() > 1 ? ", in the kernel's " + wait : "", "\n");
  }
  return text;
}

// The request goes from thread to thread, until there is none left to take it.
bool HasWrittenNativeStacks(const Descendant& process) {
  const auto is_done = [](const Descendant& thread) {
    return thread.state == 'Z' || thread.Blocks(kNativeStacksSignal);
  };
  return !process.Catches(kNativeStacksSignal) ||
         (absl::c_all_of(process.Threads(), is_done) && process.HasPending(kNativeStacksSignal));
}

// Python gives the signal its default action back, and dies of it.
bool HasWrittenPythonStacks(const Descendant& process) {
  return !process.Catches(kPythonStacksSignal);
}

}  // namespace

std::vector<ProcessStacks> RequestStacks(EventLoop& loop, const StackFile& file,
                                         const std::vector<Descendant>& processes,
                                         const std::set<pid_t>& with_library,
                                         const std::function<bool()>& cut_short) {
  const auto await = [&](const std::vector<Descendant>& asked, bool (*is_done)(const Descendant&)) {
    const int64_t began_ns = MonotonicNanos();
    while (!absl::c_all_of(asked, is_done) && Since(began_ns) < kTimeToAnswer) {
      if (loop.RunUntil(cut_short, kLookInterval)) return;
    }
  };
  std::vector<std::string> names, waits;
  for (const Descendant& process : processes) {
    names.push_back(Trimmed(process.Read("comm")));
    waits.push_back(KernelWaits(process));
  }

  // All stand still first. Or a peer would move when a rank dies, and a wrapper run its next line.
  std::vector<Descendant> native, python;
  for (const Descendant& process : processes) {
    const bool is_native = with_library.count(process.pid) > 0;
    if (is_native && process.Catches(kNativeStacksSignal)) {
      native.push_back(process);
    } else {
      process.Send(SIGSTOP);
    }
    if (process.Catches(kPythonStacksSignal) && StackFile::IsHeldBy(process)) {
      python.push_back(process);
    }
  }
  for (const Descendant& process : native) process.Send(kNativeStacksSignal);
  await(native, HasWrittenNativeStacks);
  for (const Descendant& process : python) process.Send(kPythonStacksSignal);
  for (const Descendant& process : python) process.Send(SIGCONT);
  await(python, HasWrittenPythonStacks);

  std::vector<ProcessStacks> stacks;
  for (size_t i = 0; i < processes.size(); ++i) {
    ProcessStacks& process = stacks.emplace_back(file.Read(processes[i].pid));
    process.name = names[i];
    process.kernel_waits = waits[i];
  }
  return stacks;
}

}  // namespace relight
