#include "recovery/stacks/stacks.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "re2/re2.h"

namespace relight {
namespace {

void PutMostTellingFirst(std::vector<ThreadStack>& threads, std::string_view main_id) {
  std::stable_partition(threads.begin(), threads.end(),
                        [&](const ThreadStack& one) { return one.crashed || one.id == main_id; });
}

// Python writes a character beyond ASCII as its number.
std::string Unescaped(const std::string& name) {
  std::string text;
  return absl::CUnescape(absl::StrReplaceAll(name, {{"\\x", "\\u00"}}), &text) ? text : name;
}

void AppendThreads(std::string_view kind, const std::vector<ThreadStack>& threads,
                   std::string& text) {
  for (const ThreadStack& thread : threads) {
    absl::StrAppend(&text, "  ", kind, " thread ", thread.id,
                    thread.crashed ? ", which crashed" : "", "\n");
    for (const Frame& frame : thread.frames) {
      absl::StrAppend(&text, "    ", FrameText(frame), "\n");
    }
  }
}

}  // namespace

bool ProcessStacks::crashed() const {
  return (!python.empty() && python[0].crashed) || (!native.empty() && native[0].crashed);
}

void ReadPythonStacks(std::string_view text, ProcessStacks& process) {
  static const LazyRE2 kRank = {R"(^Rank (\d+)\n)"};
  static const LazyRE2 kThread = {R"((Current t|T)hread (0x\w+).* \(most recent call first\):)"};
  static const LazyRE2 kFrame = {R"re(  File "(.*)", line (\d+|\?+) in (.*?)\r?$)re"};
  if (int rank = 0; RE2::PartialMatch(text, *kRank, &rank)) process.rank = rank;
  const size_t crash = text.rfind(kPythonCrash);
  if (crash != std::string_view::npos) text.remove_prefix(crash);

  std::vector<ThreadStack> threads;
  bool in_thread = false;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    std::string word, id;
    Frame frame;
    if (RE2::PartialMatch(line, *kThread, &word, &id)) {
      threads.push_back({id, crash != std::string_view::npos && word != "T", {}});
      in_thread = true;
    } else if (in_thread && RE2::PartialMatch(line, *kFrame, &frame.file, &word, &frame.function)) {
      if (!absl::SimpleAtoi(word, &frame.line)) frame.line = 0;
      frame.file = Unescaped(frame.file);
      frame.function = Unescaped(frame.function);
      threads.back().frames.push_back(std::move(frame));
    } else if (line == "..." && !threads.empty()) {
      threads.push_back({"main, which Python has left out with others", false, {}});
      in_thread = false;
    } else if (!absl::StrContains(line, "  Garbage-collecting")) {
      in_thread = false;  // In a program's output, an ordinary traceback may follow.
    }
  }
  std::reverse(threads.begin(), threads.end());  // Python lists the main thread last.
  PutMostTellingFirst(threads, "");
  // The crash was in a thread that Python does not know.
  if (crash != std::string_view::npos && (threads.empty() || !threads[0].crashed)) {
    threads.insert(threads.begin(), {"outside Python", true, {}});
  }
  process.python = std::move(threads);
}

void ReadNativeStacks(std::string_view text, ProcessStacks& process) {
  static const LazyRE2 kThread = {R"(Thread (\d+)( crashed)?)"};
  static const LazyRE2 kFrame = {R"(  (.*)\t(\w+)\t(.*))"};
  std::vector<ThreadStack>& threads = process.native;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    std::string id, note;
    Frame frame;
    if (RE2::FullMatch(line, *kThread, &id, &note)) {
      threads.push_back({id, !note.empty(), {}});
    } else if (!threads.empty() && RE2::FullMatch(line, *kFrame, &frame.module,
                                                  RE2::Hex(&frame.address), &frame.function)) {
      threads.back().frames.push_back(std::move(frame));
    }
  }
  PutMostTellingFirst(threads, absl::StrCat(process.pid));
}

std::string FrameText(const Frame& frame, std::string_view folder) {
  if (!frame.file.empty()) {
    const std::string_view file =
        folder.empty() ? frame.file : absl::StripPrefix(frame.file, absl::StrCat(folder, "/"));
    return absl::StrCat(file, ":", frame.line, frame.function.empty() ? "" : " in ",
                        frame.function);
  }
  const std::string module =
      folder.empty() ? frame.module : frame.module.substr(frame.module.rfind('/') + 1);
  const std::string address = absl::StrCat(module, "+0x", absl::Hex(frame.address));
  return frame.function.empty() ? address : absl::StrCat(frame.function, " (", address, ")");
}

std::string StacksText(const std::vector<ProcessStacks>& processes) {
  std::string text = "In each stack, the innermost call is first.\n";
  for (const ProcessStacks& process : processes) {
    absl::StrAppend(&text, "\nProcess ", process.pid);
    if (!process.name.empty()) absl::StrAppend(&text, " (", process.name, ")");
    if (process.rank) absl::StrAppend(&text, ", rank ", *process.rank);
    if (process.step) absl::StrAppend(&text, ", at step ", *process.step);
    if (!process.scope.empty()) absl::StrAppend(&text, ", with its GPU in '", process.scope, "'");
    text += "\n";
    AppendThreads("Python", process.python, text);
    AppendThreads("Native", process.native, text);
    text += process.kernel_waits;
  }
  return text;
}

}  // namespace relight
