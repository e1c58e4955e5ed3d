#include "recovery/supervisor/connection.h"

#include <fcntl.h>

#include <utility>

#include "base/status_macros.h"
#include "recovery/supervisor/surroundings.h"

namespace relight {
namespace {

constexpr size_t kMaxQueuedMetrics = 4096;
// More than a socket holds, yet a flood cannot starve the loop.
constexpr int kMessagesAtOnce = 4096;
constexpr absl::Duration kShortestStep = absl::Nanoseconds(10);

}  // namespace

Connection::Connection() : created_ns_(MonotonicNanos()) {}

absl::StatusOr<std::unique_ptr<Connection>> Connection::Create() {
  std::unique_ptr<Connection> connection(new Connection);
  ASSIGN_OR_RETURN(connection->progress_memory_,
                   SharedMemory::Create("relight-progress", sizeof(SharedProgress)));
  return connection;
}

void Connection::Connect(EventLoop& loop, Channel channel, uint32_t number) {
  channel_ = std::move(channel);
  number_ = number;
  pid_ = channel_.peer_pid();
  fcntl(channel_.fd(), F_SETFL, O_NONBLOCK);
  messages_ = loop.OnReadable(channel_.fd(), [this] { ReadMessages(); });
}

void Connection::ReadMessages() {
  for (int count = 0; connected() && count < kMessagesAtOnce; ++count) {
    Message message;
    const absl::Status status = channel_.Receive(message.body, &message.descriptors);
    if (absl::IsUnavailable(status)) return;
    if (status.ok()) {
      if (message.body.has_metric() && inbox_.size() >= kMaxQueuedMetrics) continue;
      inbox_.push_back(std::move(message));
    } else if (!absl::IsDataLoss(status)) {
      messages_ = {};
      closed_ns_ = MonotonicNanos();
    }
  }
}

std::optional<Connection::Message> Connection::NextMessage() {
  if (inbox_.empty()) return std::nullopt;
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void Connection::Send(const pb::ToWorker& message, const std::vector<int>& descriptors) const {
  if (connected()) channel_.Send(message, descriptors).IgnoreError();
}

void Connection::ForgetTraining() {
  session_ = SessionState();
  session_.greeted = true;
}

std::optional<int64_t> Connection::StepsDone() const {
  if (!session_.restored) return std::nullopt;
  const int64_t first = session_.restored->id().step();
  const int64_t done = progress().steps_done.load();
  // The GPU cannot be ahead of the host, which is why the host's count is read second.
  const bool credible = done > first && done - 1 <= progress().host_step.load() &&
                        done - first <= Since(created_ns_) / kShortestStep;
  return credible ? done : first;
}

std::optional<int> Connection::ExitCode() const {
  if (progress().exiting != 1) return std::nullopt;
  return progress().exit_code & 0xff;
}

}  // namespace relight
