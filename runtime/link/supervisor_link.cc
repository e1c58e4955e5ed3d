#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "base/thread.h"
#include "checkpoint/directory/lock_holder.h"
#include "checkpoint/snapshot/shared_memory.h"
#include "proto/channel/channel.h"
#include "runtime/link/heartbeat.h"
#include "runtime/link/link.h"
#include "runtime/link/native_stacks.h"

namespace relight {
namespace {

absl::Status Denial(const pb::ToWorker& reply) {
  if (!reply.has_denied()) return absl::OkStatus();
  return MakeError(static_cast<ErrorKind>(reply.denied().error_kind()), reply.denied().message());
}

void NoteExit(int exit_code, void* /*unused*/) {
  Link* link = Link::Current();
  if (link == nullptr) return;  // A forked child.
  NoteLeaving(link->progress());
  link->progress().exit_code = exit_code;
  link->progress().exiting = 1;
}

class SupervisorLink final : public Link {
 public:
  SupervisorLink(Channel channel, const pb::ToWorker::Welcome& welcome, SharedMemory progress)
      : channel_(std::move(channel)),
        progress_(std::move(progress)),
        launch_(welcome.launch()),
        standby_(welcome.standby()) {
    progress_.CloseDescriptor();
    SupervisorLink::progress().exiting = 0;  // An earlier process of the command may have set it.
    on_exit(NoteExit, nullptr);
    InstallStackWriters();
    StartThread("relight-link", [this] { Listen(); }).detach();
  }

  absl::StatusOr<pb::ToWorker> Request(const pb::FromWorker& request,
                                       std::vector<UniqueFd>* descriptors) override {
    RETURN_IF_ERROR(channel_.Send(request));
    std::unique_lock lock(mutex_);
    received_.wait(lock, [&] { return reply_.has_value(); });
    pb::ToWorker reply = *std::exchange(reply_, std::nullopt);
    if (descriptors != nullptr) *descriptors = std::move(reply_descriptors_);
    RETURN_IF_ERROR(Denial(reply));
    if (reply.has_plan()) standby_ = false;
    if (reply.has_opened() && !request.open().preview()) {
      lock.unlock();  // It looks at the disk.
      guard_ = GuardForSupervisor(reply.opened().options().dir());
    }
    return reply;
  }

  void Note(const pb::FromWorker& note, const std::vector<int>& descriptors) override {
    channel_.Send(note, descriptors).IgnoreError();  // Listen sees a supervisor that is gone.
  }

  std::optional<pb::ToWorker> TakeSaveAnswer(bool wait) override {
    std::unique_lock lock(mutex_);
    received_.wait(lock, [&] { return !wait || !save_answers_.empty(); });
    if (save_answers_.empty()) return std::nullopt;
    pb::ToWorker answer = std::move(save_answers_.front());
    save_answers_.pop_front();
    return answer;
  }

  bool PredecessorGone(bool wait) override {
    std::unique_lock lock(mutex_);
    received_.wait(lock, [&] { return !wait || predecessor_gone_; });
    return predecessor_gone_;
  }

  bool supervised() const override { return true; }
  bool standby() const override { return standby_; }
  uint32_t launch() const override { return launch_; }
  SharedProgress& progress() override {
    return *reinterpret_cast<SharedProgress*>(progress_.data());
  }

 private:
  void CloseAfterFork() override { channel_ = Channel(); }

  [[noreturn]] void Listen() {
    while (true) {
      pb::ToWorker message;
      std::vector<UniqueFd> descriptors;
      if (const absl::Status status = channel_.Receive(message, &descriptors); !status.ok()) {
        Say("lost the supervisor (", status.message(), "); run the command again to resume");
        _exit(kExitGaveUp);
      }
      const std::lock_guard lock(mutex_);
      if (message.has_saved() || message.has_disk_idle()) {
        save_answers_.push_back(std::move(message));
      } else if (message.has_predecessor_gone()) {
        predecessor_gone_ = true;
      } else {
        if (message.has_plan())
          save_answers_.clear();  // They answer an earlier run in this process.
        reply_ = std::move(message);
        reply_descriptors_ = std::move(descriptors);
      }
      received_.notify_all();
    }
  }

  Channel channel_;
  SharedMemory progress_;
  const uint32_t launch_;
  std::atomic<bool> standby_;
  std::unique_ptr<WriteGuard> guard_;  // Of the run that is open.

  std::mutex mutex_;
  std::condition_variable received_;
  std::optional<pb::ToWorker> reply_;
  std::vector<UniqueFd> reply_descriptors_;
  std::deque<pb::ToWorker> save_answers_;
  bool predecessor_gone_ = false;
};

absl::StatusOr<std::unique_ptr<Link>> Handshake(const std::string& socket_name) {
  ASSIGN_OR_RETURN(Channel channel, Channel::Connect(socket_name));
  pb::FromWorker hello;
  hello.mutable_hello()->set_protocol(kProtocolVersion);
  RETURN_IF_ERROR(channel.Send(hello));

  pb::ToWorker reply;
  std::vector<UniqueFd> descriptors;
  RETURN_IF_ERROR(channel.Receive(reply, &descriptors));
  RETURN_IF_ERROR(Denial(reply));
  if (!reply.has_welcome() || descriptors.size() != 1) return absl::DataLossError("no welcome");
  ASSIGN_OR_RETURN(SharedMemory progress, SharedMemory::Map(std::move(descriptors[0])));
  if (progress.size() < sizeof(SharedProgress))
    return absl::DataLossError("it is of another release");
  return std::make_unique<SupervisorLink>(std::move(channel), reply.welcome(), std::move(progress));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> ConnectToSupervisor(const std::string& socket_name) {
  absl::StatusOr<std::unique_ptr<Link>> link = Handshake(socket_name);
  if (!ConcernsOneCopy(link.status())) return link;
  return EnvironmentError(absl::StrCat("cannot reach the supervisor that ", kSocketVariable,
                                       " names: ", link.status().message(),
                                       ". Unset it to run on your own."));
}

}  // namespace relight
