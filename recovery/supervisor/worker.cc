#include "recovery/supervisor/worker.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "base/status_macros.h"

namespace relight {
namespace {

constexpr size_t kMaxQueuedMetrics = 4096;
constexpr int kMessagesAtOnce =
    4096;  // More than a socket holds, yet a flood cannot starve the loop.
constexpr absl::Duration kShortestStep = absl::Nanoseconds(10);
constexpr absl::Duration kPatience = absl::Seconds(60);

}  // namespace

Worker::Worker(Surroundings& around, uint32_t number, bool standby)
    : around_(around), number_(number), standby_(standby) {}

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(Surroundings& around, Launch launch,
                                                      uint32_t number, bool standby) {
  std::unique_ptr<Worker> worker(new Worker(around, number, standby));
  Worker* const self = worker.get();
  ASSIGN_OR_RETURN(self->board_memory_, SharedMemory::Create("relight-board", sizeof(Board)));
  ASSIGN_OR_RETURN(self->listener_, Listener::Create());
  self->connections_ = around.loop.OnReadable(self->listener_.fd(), [self] { self->Accept(); });
  launch.environment[kSocketVariable] = self->listener_.name();

  const auto tap = [self](int stream, std::string_view bytes) {
    self->classifier_.Feed(stream, bytes);
    if (self->talk_.greeted) self->last_output_.Append(bytes);
  };
  ASSIGN_OR_RETURN(self->relay_,
                   OutputRelay::Create(around.loop, around.console, launch, tap, standby));

  // How long the rest may outlive the main process depends on why it ended: see KillAfter.
  launch.linger = absl::InfiniteDuration();
  ProcessTree::Callbacks callbacks;
  callbacks.on_exit = [self](const Exit&) {
    self->exit_ns_ = MonotonicNanos();
    self->ReadMessages();
    self->outlived_wrapper_ = self->connected();
  };
  callbacks.on_gone = [self](bool stuck) { self->MarkGone(stuck); };
  ASSIGN_OR_RETURN(self->tree_, ProcessTree::Start(around.loop, launch, std::move(callbacks)));
  return worker;
}

void Worker::Accept() {
  absl::StatusOr<Channel> channel = listener_.Accept();
  if (!channel.ok()) return;
  ReadMessages();
  if (connected()) {
    around_.console.Say(
        "a second process of the command tried to use the library while the first "
        "still does. A run has one training process.");
    return;
  }
  channel_ = *std::move(channel);
  trainer_pid_ = channel_.peer_pid();
  fcntl(channel_.fd(), F_SETFL, O_NONBLOCK);
  messages_ = around_.loop.OnReadable(channel_.fd(), [this] { ReadMessages(); });
}

void Worker::ReadMessages() {
  for (int count = 0; connected() && count < kMessagesAtOnce; ++count) {
    Message message;
    const absl::Status status = channel_.Receive(message.body, &message.descriptors);
    if (absl::IsUnavailable(status)) return;
    if (status.ok()) {
      if (message.body.has_metric() && inbox_.size() >= kMaxQueuedMetrics) continue;
      inbox_.push_back(std::move(message));
    } else if (!absl::IsDataLoss(status)) {
      messages_ = {};
    }
  }
}

std::optional<Worker::Message> Worker::NextMessage() {
  if (inbox_.empty()) return std::nullopt;
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void Worker::Send(const pb::ToWorker& message, const std::vector<int>& descriptors) const {
  if (connected()) channel_.Send(message, descriptors).IgnoreError();
}

void Worker::CatchUp() {
  ReadMessages();
  relay_->Drain();
}

void Worker::TakeOver() {
  standby_ = false;
  relay_->Release();
}

void Worker::KillAfter(absl::Duration delay) {
  const absl::Duration due = Since(0) + delay;
  if (gone_ || killed_ || due >= kill_due_) return;
  kill_due_ = due;
  if (delay <= absl::ZeroDuration()) return Kill();
  deadline_ = around_.loop.After(delay, [this] { Kill(); });
}

void Worker::Kill() {
  killed_ = true;
  tree_->Kill();
  // Later than the tree's own patience, which runs only while the main process lives.
  deadline_ = around_.loop.After(kPatience + absl::Seconds(1), [this] { MarkGone(true); });
}

void Worker::MarkGone(bool stuck) {
  if (std::exchange(gone_, true)) return;
  deadline_ = {};
  connections_ = {};
  CatchUp();
  if (stuck) {
    around_.console.Say(
        "some of the command's processes are stuck in the kernel a minute after "
        "SIGKILL, and may still hold GPU memory. See `dmesg`.");
  }
}

bool Worker::BehindWrapper() const { return talk_.greeted && trainer_pid_ != tree_->main_pid(); }

bool Worker::Vanished() const {
  return BehindWrapper() && !outlived_wrapper_ && talk_.restored && !talk_.finished &&
         !talk_.leaving && board().exiting != 1;
}

bool Worker::JustPrinted(std::string_view text) const {
  return last_output_.tail().find(text) != std::string_view::npos;
}

std::optional<int64_t> Worker::StepsDone() const {
  if (!talk_.restored) return std::nullopt;
  const int64_t first = talk_.restored->id().step();
  const int64_t done = board().steps_done.load();
  // The GPU cannot be ahead of the host, which is why the host's count is read second.
  const bool credible = done > first && done - 1 <= board().host_step.load() &&
                        done - first <= Since(started_ns_) / kShortestStep;
  return credible ? done : first;
}

}  // namespace relight
