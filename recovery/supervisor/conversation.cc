#include "recovery/supervisor/conversation.h"

#include <utility>

#include "base/exit_code.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "proto/json.h"

namespace relight {
namespace {

using Body = pb::FromWorker;

absl::Status OutOfTurn() { return ExitError(kExitUsage, "the library sent a request out of turn"); }

void Deny(Worker& worker, const absl::Status& status) {
  pb::ToWorker reply;
  reply.mutable_denied()->set_exit_code(ExitCodeOf(status, kExitCouldNotSave));
  reply.mutable_denied()->set_message(ValidUtf8(status.message()));
  worker.Send(reply);
  Body::Refusal& refusal = worker.talk().refusal.emplace();
  refusal.set_exit_code(reply.denied().exit_code());
  refusal.set_message(reply.denied().message());
}

}  // namespace

Conversation::Conversation(Surroundings& around, RunDirectory& run, Recorder& recorder,
                           LibraryRun& library)
    : around_(around), run_(run), recorder_(recorder), library_(library) {}

void Conversation::Serve(Worker& worker) {
  while (std::optional<Worker::Message> message = worker.NextMessage()) {
    const absl::Status status = Answer(worker, *message);
    if (!status.ok() && !around_.stop.requested()) Deny(worker, status);
  }
}

absl::Status Conversation::Answer(Worker& worker, Worker::Message& message) {
  const Body& body = message.body;
  Worker::Talk& talk = worker.talk();
  switch (body.body_case()) {
    case Body::kHello:
      return Greet(worker, body.hello());
    case Body::kOpen:
      return Open(worker, body.open());
    case Body::kResume:
      return Resume(worker);
    case Body::kStartLineage:
      return StartLineage(worker, body.start_lineage());
    case Body::kInjecting: {
      if (!talk.has_plan) return OutOfTurn();
      // Should the journal fail, this command still remembers.
      run_.RecordInjection(body.injecting()).IgnoreError();
      pb::ToWorker reply;
      reply.mutable_done();
      worker.Send(reply);
      break;
    }
    case Body::kFault:
      if (!talk.fault) talk.fault = body.fault();
      break;
    case Body::kRefusal:
      talk.refusal = body.refusal();
      break;
    case Body::kLeaving:
      talk.leaving = body.leaving();
      break;
    default:
      if (talk.has_plan) TakeNote(worker, message);  // A standby has no say in the run.
  }
  return absl::OkStatus();
}

absl::Status Conversation::Greet(Worker& worker, const Body::Hello& hello) {
  worker.talk().greeted = true;
  if (hello.protocol() != kProtocolVersion) {
    return ExitError(
        kExitEnvironment,
        absl::StrCat("the program's librelight speaks protocol ", hello.protocol(), " but relight ",
                     kVersion, " speaks ", kProtocolVersion, ". Use both from one release."));
  }
  pb::ToWorker reply;
  reply.mutable_welcome()->set_launch(worker.number());
  reply.mutable_welcome()->set_standby(worker.is_standby());
  worker.Send(reply, {worker.board_fd()});
  return absl::OkStatus();
}

absl::Status Conversation::Open(Worker& worker, const Body::Open& open) {
  Settings settings(open.settings().begin(), open.settings().end());
  if (!open.dir().empty()) settings["dir"] = open.dir();
  RETURN_IF_ERROR(run_.Configure(settings));
  RETURN_IF_ERROR(run_.OpenDefault());
  worker.talk().refusal.reset();  // The program got over it.
  pb::ToWorker reply;
  *reply.mutable_opened()->mutable_options() = run_.options();
  // A standby will resume from what the worker saves meanwhile.
  reply.mutable_opened()->set_has_state(worker.is_standby() || library_.has_state());
  worker.Send(reply);
  return absl::OkStatus();
}

absl::Status Conversation::Resume(Worker& worker) {
  if (!run_.is_open()) return OutOfTurn();
  RETURN_IF_ERROR(run_.Settle());
  worker.talk().awaits_plan = true;
  if (!worker.is_standby()) library_.SendPlan(worker);
  return absl::OkStatus();
}

absl::Status Conversation::StartLineage(Worker& worker, const Body::StartLineage& start) {
  if (!worker.talk().has_plan || start.step() < 0) return OutOfTurn();
  pb::Fork fork;
  fork.set_step(start.step());
  fork.set_reason(start.reason());
  RETURN_IF_ERROR(library_.StartLineage(fork));
  pb::ToWorker reply;
  *reply.mutable_forked()->mutable_history() = run_.history();
  worker.Send(reply);
  return absl::OkStatus();
}

void Conversation::TakeNote(Worker& worker, Worker::Message& message) {
  const Body& body = message.body;
  Worker::Talk& talk = worker.talk();
  pb::Event event;
  switch (body.body_case()) {
    case Body::kRestored:
      if (body.restored().id().step() < 0 || !pb::Tier_IsValid(body.restored().tier())) return;
      talk.restored = body.restored();
      talk.finished = body.restored().finished();
      talk.refusal.reset();
      return library_.NoteRestored(body.restored());
    case Body::kHoldSlot:
      if (const auto held = library_.slots().Hold(body.hold_slot(), std::move(message.descriptors));
          !held.ok()) {
        around_.console.Say("a snapshot slot will not outlive the worker: ", held.message());
      }
      return;
    case Body::kDropSlot:
      return library_.slots().Drop(body.drop_slot());
    case Body::kSave:
      if (talk.awaited_saves.insert(body.save().slot()).second || body.save().slot() == 0) {
        library_.saver().Save(body.save().slot());
      }
      return;
    case Body::kFinished:
      talk.finished = true;
      return library_.saver().StartLanding();
    case Body::kStandbyRoom:
      talk.standby_room = body.standby_room();
      return;
    case Body::kMetric:
      event.mutable_metric()->set_name(body.metric().name());
      event.mutable_metric()->set_value(body.metric().value());
      event.mutable_metric()->set_step(body.metric().step());
      return recorder_.Record(std::move(event));
    case Body::kTiming:
      event.mutable_timing()->set_tier(body.timing().tier());
      event.mutable_timing()->set_bytes(body.timing().bytes());
      event.mutable_timing()->set_seconds(body.timing().seconds());
      event.mutable_timing()->set_every_steps(body.timing().every_steps());
      return recorder_.Record(std::move(event));
    default:
      return;
  }
}

}  // namespace relight
