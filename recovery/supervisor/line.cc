#include "recovery/supervisor/line.h"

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

Line::Line() : created_ns_(MonotonicNanos()) {}

absl::StatusOr<std::unique_ptr<Line>> Line::Create() {
  std::unique_ptr<Line> line(new Line);
  ASSIGN_OR_RETURN(line->board_memory_, SharedMemory::Create("relight-board", sizeof(Board)));
  return line;
}

void Line::Connect(EventLoop& loop, Channel channel, uint32_t number) {
  channel_ = std::move(channel);
  number_ = number;
  pid_ = channel_.peer_pid();
  fcntl(channel_.fd(), F_SETFL, O_NONBLOCK);
  messages_ = loop.OnReadable(channel_.fd(), [this] { ReadMessages(); });
}

void Line::ReadMessages() {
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

std::optional<Line::Message> Line::NextMessage() {
  if (inbox_.empty()) return std::nullopt;
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void Line::Send(const pb::ToWorker& message, const std::vector<int>& descriptors) const {
  if (connected()) channel_.Send(message, descriptors).IgnoreError();
}

void Line::ForgetTraining() {
  talk_ = Talk();
  talk_.greeted = true;
}

std::optional<int64_t> Line::StepsDone() const {
  if (!talk_.restored) return std::nullopt;
  const int64_t first = talk_.restored->id().step();
  const int64_t done = board().steps_done.load();
  // The GPU cannot be ahead of the host, which is why the host's count is read second.
  const bool credible = done > first && done - 1 <= board().host_step.load() &&
                        done - first <= Since(created_ns_) / kShortestStep;
  return credible ? done : first;
}

std::optional<int> Line::ExitCode() const {
  if (board().exiting != 1) return std::nullopt;
  return board().exit_code & 0xff;
}

}  // namespace relight
