#include "recovery/stacks/source_lines.h"

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "re2/re2.h"
#include "recovery/process/helper.h"
#include "recovery/stacks/place.h"

namespace relight {
namespace {

constexpr absl::Duration kTimeLimit = absl::Seconds(3);  // The restart waits for it.

// By address: the frame, after those that were inlined into it.
using Lines = std::map<uint64_t, std::vector<Frame>>;

Lines ReadLines(const std::string& module, std::string_view output) {
  static const LazyRE2 kAddress = {R"(^0x(\w+): )"};
  static const LazyRE2 kLine = {R"((?: \(inlined by\) )?(.*) at ([^?].*):([1-9]\d*)(?: \(.*\))?)"};
  static const LazyRE2 kParameters = {R"(([\w>])\(.*\)( const)?$)"};
  Lines lines;
  Frame frame;
  frame.module = module;
  for (std::string_view line : absl::StrSplit(output, '\n')) {
    RE2::Consume(&line, *kAddress, RE2::Hex(&frame.address));
    if (!RE2::FullMatch(line, *kLine, &frame.function, &frame.file, &frame.line)) continue;
    RE2::Replace(&frame.function, *kParameters, R"(\1())");
    lines[frame.address].push_back(frame);
  }
  return lines;
}

Lines LookUp(EventLoop& loop, const std::string& module, const std::set<uint64_t>& addresses,
             absl::Duration limit) {
  HelperJob job;
  job.program.clear();
  job.argv = {"addr2line",  "--addresses",    "--functions",    "--inlines",
              "--demangle", "--pretty-print", "--exe=" + module};
  for (const uint64_t address : addresses) job.argv.push_back(absl::StrCat(absl::Hex(address)));
  job.environment = {{"LC_ALL", "C"}, {"DEBUGINFOD_URLS", std::nullopt}};
  job.time_limit = limit;
  std::optional<std::string> output;
  const auto helper =
      Helper::Start(loop, job, [&](HelperResult result) { output = std::move(result.output); });
  if (!helper.ok()) return {};
  loop.RunUntil([&] { return output.has_value(); });
  return ReadLines(module, output.value_or(""));
}

}  // namespace

void AddSourceLines(EventLoop& loop, std::vector<ProcessStacks>& processes) {
  std::vector<ThreadStack*> threads;
  for (ProcessStacks& process : processes) {
    for (ThreadStack& thread : process.native) threads.push_back(&thread);
  }
  std::map<std::string, std::set<uint64_t>> wanted;
  for (const ThreadStack* thread : threads) {
    for (const Frame& frame : thread->frames) {
      if (IsUsersModule(frame.module)) wanted[frame.module].insert(frame.address);
    }
  }
  const int64_t began_ns = MonotonicNanos();
  std::map<std::string, Lines> found;
  for (const auto& [module, addresses] : wanted) {
    const absl::Duration left = kTimeLimit - Since(began_ns);
    if (left > absl::ZeroDuration()) found[module] = LookUp(loop, module, addresses, left);
  }
  for (ThreadStack* thread : threads) {
    for (Frame& frame : std::exchange(thread->frames, {})) {
      const std::vector<Frame>& lines = found[frame.module][frame.address];
      thread->frames.insert(thread->frames.end(), lines.begin(), lines.end());
      if (lines.empty()) thread->frames.push_back(std::move(frame));
    }
  }
}

}  // namespace relight
