#include "recovery/stacks/place.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "re2/re2.h"

namespace relight {
namespace {

constexpr size_t kMostPlacesNamed = 3;

using Frames = std::vector<Frame>;
using Threads = std::vector<ThreadStack>;

bool IsUsers(const Frame& frame) {
  static const LazyRE2 kOthersFile = {
      R"(^<frozen |/(site|dist)-packages/|/lib(64)?/python3|/bin/[^/.]+$|)"
      R"(/_relight_startup/|/sitecustomize\.py$|)"
      R"((^|/)relight/(_\w+[/.]|\w+\.h(pp)?$|lightning\.py|transformers\.py)|)"
      R"(^/usr/include/|/include/c\+\+/|/cuda[^/]*/(.*/)?include/)"};
  // These are compiled or linked into the user's program.
  static const LazyRE2 kOthersFunction = {
      R"(^(std::|__|_start$|relight::([A-Z]|internal::)|cuda[A-Z]|libcudart|cublas|cudnn|nccl))"};
  if (!frame.module.empty() && !IsUsersModule(frame.module)) return false;
  return frame.file.empty() ? !RE2::PartialMatch(frame.function, *kOthersFunction)
                            : !RE2::PartialMatch(frame.file, *kOthersFile);
}

// The user's innermost frame. A line says more than an address, which may be in a static library.
Frames::const_iterator UsersFrame(const Frames& frames) {
  const auto with_line =
      absl::c_find_if(frames, [](const Frame& one) { return !one.file.empty() && IsUsers(one); });
  return with_line != frames.end() ? with_line : absl::c_find_if(frames, IsUsers);
}

// Whether `pattern` matches a frame that the user's code has called.
bool Calls(const Frames& frames, const RE2& pattern) {
  return std::any_of(frames.begin(), UsersFrame(frames),
                     [&](const Frame& one) { return RE2::PartialMatch(FrameText(one), pattern); });
}

constexpr char kWaitsForThread[] =
    R"(/threading\.py:\d+ in join$|/futures/_base\.py:\d+ in result$|std::thread::join|pthread_join)";

bool WaitsForChild(const Frames& frames) {
  static const LazyRE2 kWaits = {
      R"(/(process|spawn)\.py:\d+ in join$|/subprocess\.py:\d+ in (wait|communicate)$|)"
      R"(/futures/_base\.py:\d+ in result$|^waitpid)"};
  return Calls(frames, *kWaits);
}

bool WaitsForPeers(const ProcessStacks& process) {
  static const LazyRE2 kWaits = {
      R"((?i)/torch/distributed/|/ranks\.py:|c10d::|gloo::|nccl|libmpi|mpi_|all_?reduce|barrier)"};
  return (!process.python.empty() && Calls(process.python[0].frames, *kWaits)) ||
         (!process.native.empty() && Calls(process.native[0].frames, *kWaits));
}

// By their first thread: the one that crashed, or else a main one in the user's code that does not
// wait for a child.
const Threads* MostTelling(const std::vector<const ProcessStacks*>& processes) {
  const Threads* best = nullptr;
  std::tuple<bool, bool, bool> best_merit;
  for (const ProcessStacks* process : processes) {
    for (const Threads* threads : {&process->python, &process->native}) {
      if (threads->empty() || threads->front().frames.empty()) continue;
      const auto& [id, crashed, frames] = threads->front();
      const std::tuple merit(crashed, UsersFrame(frames) != frames.end(), !WaitsForChild(frames));
      if (best != nullptr && merit <= best_merit) continue;
      best = threads;
      best_merit = merit;
    }
  }
  return best;
}

std::string PlaceIn(const Frames& frames, std::string_view folder) {
  const auto users = UsersFrame(frames);
  if (users == frames.end()) return FrameText(frames.front(), folder);
  static const LazyRE2 kSaysLittle = {R"(|_[a-z_]*[a-z]|<.*>|.*(wrap|decorat).*|inner)"};
  const auto called =
      std::find_if(std::make_reverse_iterator(users), frames.rend(),
                   [](const Frame& one) { return !RE2::FullMatch(one.function, *kSaysLittle); });
  return absl::StrCat(FrameText(*users, folder),
                      called == frames.rend() ? "" : ", calling " + called->function);
}

std::string PlaceAmong(const std::vector<const ProcessStacks*>& processes,
                       std::string_view folder) {
  const Threads* threads = MostTelling(processes);
  if (threads == nullptr) return "";
  const ThreadStack& first = threads->front();
  std::vector<std::string> places = {PlaceIn(first.frames, folder)};
  // Nothing shows which thread it waits for, and which one is only idle.
  static const LazyRE2 kJoins = {kWaitsForThread};
  const bool waits = !first.crashed && Calls(first.frames, *kJoins);
  for (const auto& [id, crashed, frames] : *threads) {
    if (!waits || UsersFrame(frames) == frames.end() || places.size() > kMostPlacesNamed) continue;
    const std::string place = PlaceIn(frames, folder);
    if (!absl::c_linear_search(places, place)) places.push_back(place);
  }
  return absl::StrJoin(places, ", with a thread at ");
}

// The innermost line of Python, without its folder. That of native code changes as a rank polls.
std::string InnermostLine(const ProcessStacks& process) {
  if (process.python.empty() || process.python[0].frames.empty()) return "";
  Frame frame = process.python[0].frames[0];
  frame.file.erase(0, frame.file.rfind('/') + 1);
  return FrameText(frame);
}

// Ranks that are at one place.
struct Group {
  // Those that the others wait for come first.
  auto Order() const { return std::tuple(WaitsForPeers(*first), ranks.size(), first->step); }

  const ProcessStacks* first = nullptr;
  std::string place;
  std::vector<int> ranks;
};

std::vector<Group> GroupsOf(const std::map<int, const ProcessStacks*>& ranks,
                            std::string_view folder) {
  const auto differ_in = [&](const auto& what) {
    return absl::c_any_of(ranks, [&](const auto& one) {
      return std::invoke(what, *one.second) != std::invoke(what, *ranks.begin()->second);
    });
  };
  const auto users_place = [&](const ProcessStacks& one) { return PlaceAmong({&one}, folder); };
  // Where a framework owns the loop, all ranks are at the user's line that started it.
  const bool differ_only_inside = !differ_in(users_place) && differ_in(InnermostLine);
  const bool differ_in_step = differ_in(&ProcessStacks::step);
  const bool differ_in_scope = differ_in(&ProcessStacks::scope);
  std::vector<Group> groups;
  for (const auto& [rank, process] : ranks) {
    std::string place = users_place(*process);
    if (place.empty()) place = "an unknown place";
    if (differ_only_inside) absl::StrAppend(&place, ", inside ", InnermostLine(*process));
    if (differ_in_step && process->step) {
      absl::StrAppend(&place, " at step ", *process->step);
    }
    if (differ_in_scope && !process->scope.empty()) {
      absl::StrAppend(&place, " with the GPU in '", process->scope, "'");
    }
    auto group = absl::c_find_if(groups, [&](const Group& one) { return one.place == place; });
    if (group == groups.end()) group = groups.insert(group, {process, place, {}});
    group->ranks.push_back(rank);
  }
  absl::c_stable_sort(groups, [](const Group& a, const Group& b) { return a.Order() < b.Order(); });
  return groups;
}

}  // namespace

bool IsUsersModule(std::string_view path) {
  static const LazyRE2 kOthers = {
      R"(^\?$|^linux-vdso|^(/usr)?/lib(64)?/|/(site|dist)-packages/|/lib-dynload/|/python[\d.]*$|)"
      R"(/lib(c|m|pthread|stdc\+\+|gcc_s|gomp|ffi|[at]san|python[\d.]*|relight|mpi\w*|open-\w+|)"
      R"(cuda|cudart|cublas\w*|cudnn\w*|nccl|torch\w*|c10\w*)\.so[^/]*$)"};
  return !RE2::PartialMatch(path, *kOthers);
}

Place PlaceOf(const std::vector<ProcessStacks>& processes, std::string_view folder) {
  std::vector<const ProcessStacks*> all;
  std::map<int, const ProcessStacks*> ranks;
  for (const ProcessStacks& process : processes) {
    all.push_back(&process);
    if (process.rank) ranks.emplace(*process.rank, &process);  // Its children may have its number.
  }
  if (ranks.size() < 2 || MostTelling(all) == nullptr) return {PlaceAmong(all, folder)};

  const std::vector<Group> groups = GroupsOf(ranks, folder);
  std::vector<std::string> parts;
  for (const Group& group : groups) {
    if (parts.size() == kMostPlacesNamed) {
      parts.emplace_back("further places");
      break;
    }
    parts.push_back(absl::StrCat(group.place, group.ranks.size() == 1 ? " (rank " : " (ranks ",
                                 absl::StrJoin(group.ranks, ", "), ")"));
  }
  const bool one_is_apart =
      groups.size() > 1 && groups[0].ranks.size() == 1 && groups[0].Order() < groups[1].Order();
  return {absl::StrJoin(parts, "; "), one_is_apart ? groups[0].first : nullptr};
}

}  // namespace relight
