#include "recovery/workers/preloader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/host_memory.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "proto/channel/packet.h"
#include "recovery/launch/python_startup.h"

namespace relight {
namespace {

constexpr uint64_t kRoomToStart = 1 << 30;  // PyTorch with Transformers takes half of it.
constexpr absl::Duration kMemoryLookInterval = absl::Seconds(2);
constexpr absl::Duration kLeastPatience = absl::Seconds(30);
constexpr uint64_t kMostWordBytes = 4 << 20;
constexpr char kShortOfMemory[] = "memory is too short to keep the imports ready";

}  // namespace

void Preloader::Record(Launch& launch) {
  if (patience_ != absl::ZeroDuration() || imports_to_keep_ == 0) return;
  const std::string words = absl::StrJoin(command_, std::string_view("\0", 1));
  const uint64_t size = words.size();
  const std::string item =
      of_ranks_ ? "" : std::string(reinterpret_cast<const char*>(&size), sizeof size) + words;
  record_.reset(memfd_create("relight-imports", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  record_closed_ = false;
  empty_size_ = static_cast<int64_t>(item.size());
  if (write(record_.get(), item.data(), item.size()) != empty_size_) return Forbid();
  recording_ns_ = MonotonicNanos();
  record_path_ = absl::StrCat(OwnProcFolder(), "/fd/", record_.get());
  launch.environment[of_ranks_ ? kRanksVariable : "_RELIGHT_RECORD"] = record_path_;
}

void Preloader::CloseRecord() {
  if (!std::exchange(record_closed_, true)) fcntl(record_.get(), F_ADD_SEALS, F_SEAL_GROW);
}

bool Preloader::is_wanted() const {
  return tree_ == nullptr && imports_to_keep_ > 0 &&
         lseek(record_.get(), 0, SEEK_END) > empty_size_;
}

void Preloader::Start(Launch launch) {
  if (!is_wanted()) return;
  if (patience_ == absl::ZeroDuration()) patience_ = kLeastPatience + Since(recording_ns_);
  if (HostRoom() < kRoomToStart) {
    Forbid();
    unsaid_ = kShortOfMemory;
  } else if (!PythonStartupExists() || (of_ranks_ && !MakeLikeRank(launch)) ||
             !StartProcess(launch).ok()) {
    Forbid();  // Without that file, the command would run the program a second time.
  }
}

// The record begins with a rank's words: `a` and an argument, or `e` and NAME=VALUE. Those leave
// out Relight's own variables, and the ones in which ranks or attempts differ.
bool Preloader::MakeLikeRank(Launch& launch) {
  uint64_t size = 0;
  if (pread(record_.get(), &size, sizeof size, 0) < 0 || size > kMostWordBytes) return false;
  std::string words(size, '\0');
  if (pread(record_.get(), words.data(), size, sizeof size) != static_cast<ssize_t>(size)) {
    return false;
  }
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string name(*variable, std::strcspn(*variable, "="));
    if (!absl::StartsWith(name, "_RELIGHT")) launch.environment.emplace(name, std::nullopt);
  }
  command_.clear();
  for (std::string_view word : absl::StrSplit(words, '\0')) {
    if (absl::ConsumePrefix(&word, "a")) {
      command_.emplace_back(word);
    } else if (absl::ConsumePrefix(&word, "e")) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(word, absl::MaxSplits('=', 1));
      launch.environment[parts.first] = parts.second;
    }
  }
  launch.argv = command_;
  launch.program.clear();
  launch.descriptors = {{STDIN_FILENO, Launch::kNull}};
  return true;
}

absl::Status Preloader::StartProcess(Launch& launch) {
  ASSIGN_OR_RETURN(auto ends, Channel::Pair());
  // Modules ask whether their output is a terminal, so it gets the kind that a worker has.
  ASSIGN_OR_RETURN(relay_, OutputRelay::Create(loop_, console_, launch, nullptr, true));
  launch.environment[kSocketVariable] = "preloader";  // An import can reach no supervisor.
  roll_.OpenFor(launch);  // So that trainers are wrapped as in a worker.
  launch.linger = absl::InfiniteDuration();
  if (!of_ranks_) descriptors_ = launch.descriptors;
  launch.descriptors[ends.second.fd()] = ends.second.fd();
  launch.environment["_RELIGHT_PRELOAD"] = absl::StrCat(
      ends.second.fd(), " ", imports_to_keep_, of_ranks_ ? " ranks " : " command ", record_path_);
  ASSIGN_OR_RETURN(tree_, ProcessTree::Start(loop_, launch, {}));
  channel_ = std::move(ends.first);
  messages_ = loop_.OnReadable(channel_.fd(), [this] { Read(); });
  WatchMemory();
  return absl::OkStatus();
}

void Preloader::Read() {
  std::vector<UniqueFd> none;
  const std::string packet = ReceivePacket(channel_.fd(), none).value_or("");
  if (absl::StartsWith(packet, "/")) return temporaries_.push_back(packet);
  ready_ = packet == "ready";
  if (ready_) return;
  const std::pair<std::string, std::string> parts = absl::StrSplit(packet, absl::MaxSplits(' ', 1));
  int64_t kept = 0;
  if (!absl::SimpleAtoi(parts.first, &kept)) {
    imports_to_keep_ = 0;
    return Dismiss("the process that kept the imports ready has ended");
  }
  // An import cannot be undone, so another preloader does those before it.
  imports_to_keep_ = std::clamp<int64_t>(kept, 0, imports_to_keep_ - 1);
  tree_->Kill();
  Dismiss(absl::StrCat("each restart repeats the imports from ", Printable(parts.second)));
}

void Preloader::WatchMemory() {
  next_look_ = loop_.After(kMemoryLookInterval, [this] {
    if (HostRoom() > 0) return WatchMemory();
    imports_to_keep_ = 0;
    Dismiss(kShortOfMemory);
  });
}

void Preloader::Hurry() {
  if (tree_ != nullptr && !std::exchange(hurried_, true)) {
    SendPacket(channel_.fd(), "hurry").IgnoreError();
  }
}

bool Preloader::Serve(Launch& launch, StopRequest& stop) {
  Hurry();
  if (tree_ != nullptr && !std::exchange(awaited_, true)) {
    stop.Await([&] { return ready_ || tree_ == nullptr || stop.requested(); }, patience_);
  }
  if (stop.requested()) return false;  // Ctrl-C has ended the preloader too.
  if (!unsaid_.empty()) console_.Say(std::exchange(unsaid_, ""));
  if (of_ranks_) launch.argv = command_;
  const auto [ours, added] = absl::c_mismatch(command_, launch.argv);
  if (!ready_ || ours != command_.end()) return false;

  launch.argv.erase(launch.argv.begin() + 1, added);
  launch.environment.erase("PYTHONPATH");  // A shim may have added to it.
  for (const auto& [target, source] : descriptors_) launch.descriptors.emplace(target, target);
  temporaries_.clear();
  launch.preloader = tree_;
  launch.preloaders_socket = channel_.fd();
  return true;
}

void Preloader::Forbid() {
  imports_to_keep_ = 0;
  Dismiss("");
}

void Preloader::Dismiss(std::string why) {
  unsaid_ = std::move(why);
  messages_ = {};
  next_look_ = {};
  channel_ = Channel();
  relay_ = nullptr;
  hurried_ = awaited_ = ready_ = false;
  absl::c_move(std::exchange(temporaries_, {}), std::back_inserter(left_by_dismissed_));
  if (tree_ == nullptr) return;
  tree_->SignalMain(SIGKILL);
  dismissed_.push_back(std::move(tree_));
}

bool Preloader::ClearDismissed() {
  const auto is_gone = [](const auto& tree) { return tree->gone(); };
  dismissed_.erase(std::remove_if(dismissed_.begin(), dismissed_.end(), is_gone), dismissed_.end());
  for (const auto& tree : dismissed_) tree->Kill();
  if (!dismissed_.empty()) return false;
  for (const std::string& path : std::exchange(left_by_dismissed_, {})) {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  return true;
}

}  // namespace relight
