#include "recovery/supervisor/conversation.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/error.h"
#include "base/exit_code.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "proto/json.h"

namespace relight {
namespace {

using Body = pb::FromWorker;

absl::Status OutOfTurn() { return MisuseError("the library sent a request out of turn"); }

void Deny(Line& line, const absl::Status& status) {
  pb::ToWorker reply;
  const absl::Status error = Escalate(status, ErrorKind::kStorage);
  reply.mutable_denied()->set_error_kind(static_cast<int>(ErrorKindOf(error)));
  reply.mutable_denied()->set_message(ValidUtf8(status.message()));
  line.Send(reply);
  Body::Refusal& refusal = line.talk().refusal.emplace();
  refusal.set_exit_code(ExitCodeFor(error, 1));
  refusal.set_message(reply.denied().message());
}

}  // namespace

Conversation::Conversation(Surroundings& around, RunDirectory& run, Recorder& recorder,
                           LibraryRun& library, AsStarted& as_started)
    : around_(around), run_(run), recorder_(recorder), library_(library), as_started_(as_started) {}

void Conversation::Serve(Worker& worker) {
  // An answer that waits lets more messages and lines in.
  for (bool served = true; std::exchange(served, false);) {
    for (size_t i = 0; i < worker.lines().size(); ++i) {
      Line& line = *worker.lines()[i];
      while (std::optional<Line::Message> message = line.NextMessage()) {
        const absl::Status status = Answer(worker, line, *message);
        // Only a worker with a plan is left alive to hear it after a stop.
        if (!status.ok() && (!around_.stop.requested() || line.talk().has_plan)) Deny(line, status);
        served = true;
      }
    }
  }
}

absl::Status Conversation::Answer(Worker& worker, Line& line, Line::Message& message) {
  const Body& body = message.body;
  Line::Talk& talk = line.talk();
  switch (body.body_case()) {
    case Body::kHello:
      return Greet(worker, line, body.hello());
    case Body::kOpen:
      return Open(worker, line, body.open());
    case Body::kResume:
      return Resume(worker, line, body.resume());
    case Body::kBegin:
      return Begin(line, body.begin());
    case Body::kReadHistory:
      if (!talk.has_plan) return OutOfTurn();
      RETURN_IF_ERROR(run_.ReloadHistory());
      SendHistory(line);
      break;
    case Body::kInjecting: {
      if (!talk.has_plan) return OutOfTurn();
      // Should the journal fail, this command still remembers.
      run_.RecordInjection(body.injecting()).IgnoreError();
      pb::ToWorker reply;
      reply.mutable_done();
      line.Send(reply);
      break;
    }
    case Body::kFault:
      if (!talk.fault) talk.fault = body.fault();
      break;
    case Body::kRefusal:
      talk.refusal = body.refusal();
      break;
    case Body::kSourceFile:
      as_started_.code().NoteFile(body.source_file());
      break;
    case Body::kLeaving:
      talk.leaving = body.leaving();
      break;
    default:
      if (talk.has_plan) TakeNote(worker, line, message);  // A standby has no say in the run.
  }
  return absl::OkStatus();
}

absl::Status Conversation::Greet(const Worker& worker, Line& line, const Body::Hello& hello) {
  line.talk().greeted = true;
  if (hello.protocol() != kProtocolVersion) {
    return EnvironmentError(absl::StrCat("the program's librelight speaks protocol ",
                                         hello.protocol(), " but relight ", kVersion, " speaks ",
                                         kProtocolVersion, ". Use both from one release."));
  }
  pb::ToWorker reply;
  reply.mutable_welcome()->set_launch(line.number());
  reply.mutable_welcome()->set_standby(worker.is_standby());
  line.Send(reply, {line.board_fd()});
  return absl::OkStatus();
}

absl::Status Conversation::Open(Worker& worker, Line& line, const Body::Open& open) {
  Settings settings(open.settings().begin(), open.settings().end());
  ASSIGN_OR_RETURN(const bool is_open, names_.IsOpenAlready(worker, open.dir()));
  if (!is_open && !open.dir().empty()) settings["dir"] = open.dir();
  run_.AllowMachines(open.most_machines());
  RETURN_IF_ERROR(run_.Configure(settings));
  RETURN_IF_ERROR(run_.OpenDefault());
  names_.NoteOpened(worker, open.dir());
  line.talk().refusal.reset();  // The program got over it.
  pb::ToWorker reply;
  *reply.mutable_opened()->mutable_options() = run_.options();
  reply.mutable_opened()->set_machine(run_.machine());
  reply.mutable_opened()->set_needs_gpu(trained_on_gpu_);
  reply.mutable_opened()->set_seed(
      as_started_.seed().ForDirectory(run_.options().dir(), run_.options().fresh()));
  // A standby will resume from what the worker saves meanwhile.
  reply.mutable_opened()->set_has_state(worker.is_standby() || library_.has_state());
  line.Send(reply);
  return absl::OkStatus();
}

absl::Status Conversation::Resume(const Worker& worker, Line& line, const Body::Resume& resume) {
  const int ranks = std::max(resume.ranks(), 1);
  if (!run_.is_open() || resume.rank() < 0 || resume.rank() >= ranks) return OutOfTurn();
  if (ranks == 1) RETURN_IF_ERROR(run_.first_machines_lock());
  // A rank that has just fallen must stay to be blamed.
  const bool job_is_over = !worker.FirstFall();
  for (Line* other : worker.Trainers()) {
    if (other == &line) continue;
    if (!other->connected()) {
      if (job_is_over) other->ForgetTraining();
    } else if (other->talk().ranks != ranks || other->talk().rank == resume.rank()) {
      return MisuseError(
          "another process of the command trains in this run already. For the ranks "
          "of one job, each must give Relight its collective.");
    }
  }
  RETURN_IF_ERROR(as_started_.Admit(line.pid(), worker.is_standby()));
  RETURN_IF_ERROR(run_.Settle(resume.origin(), resume.rank()));
  if (worker.Trainers().empty()) library_.saver().CommitParts();
  line.talk().rank = resume.rank();
  line.talk().ranks = ranks;
  line.talk().awaits_plan = true;
  if (ranks > 1) {  // Of an earlier run in this process, or on this line.
    line.talk().restored.reset();
    line.talk().finished = false;
  }
  if (!worker.is_standby()) library_.SendPlan(line);
  return absl::OkStatus();
}

absl::Status Conversation::Begin(Line& line, const Body::Begin& begin) {
  if (!line.talk().has_plan || begin.fork().step() < 0 || run_.machine() != 0) return OutOfTurn();
  RETURN_IF_ERROR(begin.has_fork() ? library_.StartLineage(begin.fork()) : run_.Begin());
  SendHistory(line);
  return absl::OkStatus();
}

void Conversation::SendHistory(const Line& line) {
  pb::ToWorker reply;
  *reply.mutable_forked()->mutable_history() = run_.history();
  line.Send(reply);
}

void Conversation::TakeNote(const Worker& worker, Line& line, Line::Message& message) {
  const Body& body = message.body;
  Line::Talk& talk = line.talk();
  switch (body.body_case()) {
    case Body::kRestored:
      if (body.restored().id().step() < 0 || !pb::Tier_IsValid(body.restored().tier())) return;
      talk.restored = body.restored();
      talk.finished = body.restored().finished();
      talk.refusal.reset();
      trained_on_gpu_ |= body.restored().uses_gpu();
      if (talk.finished) names_.NoteFinished();
      return library_.NoteRestored(line);
    case Body::kSeed:
      return as_started_.seed().Adopt(body.seed(), run_.options().dir());
    case Body::kHoldSlot:
      if (const auto held =
              library_.slots().Hold(body.hold_slot(), talk.rank, std::move(message.descriptors));
          !held.ok()) {
        around_.console.Say("a snapshot slot will not outlive the worker: ", held.message());
      }
      return;
    case Body::kDropSlot:
      return library_.slots().Drop(body.drop_slot());
    case Body::kSave:
      if (body.save().has_written() && talk.ranks == 1)
        library_.saver().NoteOnDisk(body.save().written());
      if (talk.awaited_saves.insert(body.save().slot()).second || body.save().slot() == 0) {
        library_.saver().Save(body.save().slot());
      }
      return;
    case Body::kFinished:
      talk.finished = true;
      names_.NoteFinished();
      if (absl::c_all_of(worker.Trainers(), [](Line* one) { return one->talk().finished; })) {
        library_.NoteFinished(body.finished());
      }
      return;
    case Body::kStandbyRoom:
      talk.standby_room = body.standby_room();
      return;
    case Body::kMetric:
    case Body::kTiming:
      if (!worker.HasRanks() || worker.Trainers().front() == &line) RecordMeasurement(body);
      return;
    default:
      return;
  }
}

void Conversation::RecordMeasurement(const Body& body) {
  pb::Event event;
  if (body.has_metric()) {
    event.mutable_metric()->set_name(body.metric().name());
    event.mutable_metric()->set_value(body.metric().value());
    event.mutable_metric()->set_step(body.metric().step());
  } else {
    event.mutable_timing()->set_tier(body.timing().tier());
    event.mutable_timing()->set_bytes(body.timing().bytes());
    event.mutable_timing()->set_seconds(body.timing().seconds());
    event.mutable_timing()->set_every_steps(body.timing().every_steps());
  }
  recorder_.Record(std::move(event));
}

}  // namespace relight
