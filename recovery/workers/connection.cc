#include "recovery/workers/connection.h"

#include <fcntl.h>

#include <utility>

#include "base/error.h"
#include "base/exit_code.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr size_t kMaxQueuedMetrics = 4096;
// More than a socket holds, yet a flood cannot starve the loop.
constexpr int kMessagesAtOnce = 4096;
constexpr absl::Duration kShortestStep = absl::Nanoseconds(10);

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> Connection::Create() {
  std::unique_ptr<Connection> connection(new Connection);
  ASSIGN_OR_RETURN(connection->progress_memory_,
                   SharedMemory::Create("relight-progress", sizeof(SharedProgress)));
  return connection;
}

void Connection::Connect(EventLoop& loop, Channel channel, uint32_t number) {
  failed_after_loop_ = FailedAfterLoop();
  channel_ = std::move(channel);
  number_ = number;
  run_.reset();
  awaits_final_save_ = false;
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
      const pb::FromWorker::Restored& restored = message.body.restored();
      if (restored.id().step() < 0 || !pb::Tier_IsValid(restored.tier())) continue;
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
  Note(message.body);
  return message;
}

void Connection::Note(const pb::FromWorker& body) {
  session_.greeted |= body.has_hello();
  awaits_final_save_ |= body.has_await_disk();
  if (body.has_fault() && !session_.fault) session_.fault = body.fault();
  if (body.has_refusal()) session_.refusal = body.refusal();
  if (body.has_unprotected()) session_.refusal.reset();  // The program got over it.
  if (body.has_leaving()) session_.leaving = body.leaving();
  if (!session_.has_plan) return;  // A standby has no say in the run.
  if (body.has_restored()) {
    session_.restored = body.restored();
    session_.finished = body.restored().finished();
    session_.refusal.reset();
  }
  session_.finished |= body.has_finished();
  session_.awaits_idle_disk |= body.has_wrote();
  if (body.has_standby_room()) session_.standby_room = body.standby_room();
}

void Connection::Send(const pb::ToWorker& message, const std::vector<int>& descriptors) {
  if (message.has_denied()) {
    const absl::Status error = MakeError(static_cast<ErrorKind>(message.denied().error_kind()), "");
    session_.refusal.emplace().set_exit_code(ExitCodeFor(error, 1));
    session_.refusal->set_message(message.denied().message());
  } else if (message.has_opened()) {
    session_.refusal.reset();  // The program got over it.
  } else if (message.has_plan()) {
    session_.awaits_plan = false;
    session_.has_plan = true;
    session_.awaits_idle_disk |= message.plan().disk_busy();
  } else if (message.has_disk_idle()) {
    session_.awaits_idle_disk = false;
  } else if (message.has_done()) {
    awaits_final_save_ = false;
  }
  if (connected()) channel_.Send(message, descriptors).IgnoreError();
}

void Connection::AwaitPlan(int rank, int ranks) {
  session_.rank = rank;
  session_.ranks = ranks;
  session_.awaits_plan = true;
  session_.trainer = number_;
  if (ranks > 1) {  // Of an earlier try at this run.
    session_.restored.reset();
    session_.finished = false;
  }
}

std::optional<pb::FromWorker::StandbyRoom> Connection::TakeStandbyRoom() {
  return std::exchange(session_.standby_room, std::nullopt);
}

bool Connection::IsTraining() const {
  return connected() && session_.trainer == number_ && !session_.finished &&
         progress().left_ns == 0;
}

void Connection::NoteIfVanished() {
  if (!session_.restored || session_.finished || session_.fault || session_.leaving ||
      progress().left_ns != 0 || IsTraining()) {
    return;
  }
  session_.fault.emplace().set_kind(pb::CRASH);
  session_.fault->set_step(-1);
  session_.fault->set_error("the trainer crashed or was killed behind a wrapper, which went on");
}

bool Connection::FailedAfterLoop() const {
  if (failed_after_loop_) return true;
  if (!session_.finished || session_.trainer != number_) return false;
  const std::optional<int> code = ExitCode();
  // Forked ranks leave with no exit handler.
  return code ? *code != 0 : !connected() && session_.ranks == 1;
}

RankState Connection::AsRank() const {
  return {session_, connected() ? std::nullopt : std::optional(closed_ns_), progress().left_ns,
          ExitCode(), progress().stop_signal != 0};
}

void Connection::ForgetTraining() {
  failed_after_loop_ = FailedAfterLoop();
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
