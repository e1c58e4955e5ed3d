#include "recovery/supervisor/request_handler.h"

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

void Deny(Connection& connection, const absl::Status& status) {
  pb::ToWorker reply;
  const absl::Status error = Escalate(status, ErrorKind::kStorage);
  reply.mutable_denied()->set_error_kind(static_cast<int>(ErrorKindOf(error)));
  reply.mutable_denied()->set_message(ValidUtf8(status.message()));
  connection.Send(reply);
  Body::Refusal& refusal = connection.session().refusal.emplace();
  refusal.set_exit_code(ExitCodeFor(error, 1));
  refusal.set_message(reply.denied().message());
}

}  // namespace

RequestHandler::RequestHandler(Surroundings& around, RunContext& run, EventSink& events,
                               LibraryRun& library, FirstLaunch& first_launch)
    : around_(around), run_(run), events_(events), library_(library), first_launch_(first_launch) {}

void RequestHandler::Serve(Worker& worker) {
  // An answer that waits lets more messages and connections in.
  for (bool served = true; std::exchange(served, false);) {
    for (size_t i = 0; i < worker.connections().size(); ++i) {
      Connection& connection = *worker.connections()[i];
      while (std::optional<Connection::Message> message = connection.NextMessage()) {
        const absl::Status status = Answer(worker, connection, *message);
        // Only a worker with a plan is left alive to hear it after a stop.
        if (!status.ok() && (!around_.stop.requested() || connection.session().has_plan))
          Deny(connection, status);
        served = true;
      }
    }
  }
}

absl::Status RequestHandler::Answer(Worker& worker, Connection& connection,
                                    Connection::Message& message) {
  const Body& body = message.body;
  Connection::SessionState& session = connection.session();
  switch (body.body_case()) {
    case Body::kHello:
      return Greet(worker, connection, body.hello());
    case Body::kOpen:
      return Open(worker, connection, body.open());
    case Body::kResume:
      return Resume(worker, connection, body.resume());
    case Body::kBegin:
      return Begin(connection, body.begin());
    case Body::kReadHistory:
      if (!session.has_plan) return OutOfTurn();
      RETURN_IF_ERROR(run_.ReloadHistory());
      SendHistory(connection);
      break;
    case Body::kInjecting: {
      if (!session.has_plan) return OutOfTurn();
      // Should the journal fail, this command still remembers.
      run_.RecordInjection(body.injecting()).IgnoreError();
      pb::ToWorker reply;
      reply.mutable_done();
      connection.Send(reply);
      break;
    }
    case Body::kFault:
      if (!session.fault) session.fault = body.fault();
      break;
    case Body::kRefusal:
      session.refusal = body.refusal();
      break;
    case Body::kSourceFile:
      first_launch_.code().NoteFile(body.source_file());
      break;
    case Body::kLeaving:
      session.leaving = body.leaving();
      break;
    default:
      if (session.has_plan)
        TakeNote(worker, connection, message);  // A standby has no say in the run.
  }
  return absl::OkStatus();
}

absl::Status RequestHandler::Greet(const Worker& worker, Connection& connection,
                                   const Body::Hello& hello) {
  connection.session().greeted = true;
  if (hello.protocol() != kProtocolVersion) {
    return EnvironmentError(absl::StrCat("the program's librelight speaks protocol ",
                                         hello.protocol(), " but relight ", kVersion, " speaks ",
                                         kProtocolVersion, ". Use both from one release."));
  }
  pb::ToWorker reply;
  reply.mutable_welcome()->set_launch(connection.number());
  reply.mutable_welcome()->set_standby(worker.is_standby());
  connection.Send(reply, {connection.progress_fd()});
  return absl::OkStatus();
}

absl::Status RequestHandler::Open(Worker& worker, Connection& connection, const Body::Open& open) {
  Settings settings(open.settings().begin(), open.settings().end());
  ASSIGN_OR_RETURN(const bool is_open, names_.IsOpenAlready(worker, open.dir()));
  if (!is_open && !open.dir().empty()) settings["dir"] = open.dir();
  run_.AllowMachines(open.most_machines());
  RETURN_IF_ERROR(run_.Configure(settings));
  RETURN_IF_ERROR(run_.OpenDefault());
  names_.NoteOpened(worker, open.dir());
  connection.session().refusal.reset();  // The program got over it.
  pb::ToWorker reply;
  *reply.mutable_opened()->mutable_options() = run_.options();
  reply.mutable_opened()->set_machine(run_.machine());
  reply.mutable_opened()->set_needs_gpu(trained_on_gpu_);
  reply.mutable_opened()->set_seed(
      first_launch_.seed().ForDirectory(run_.options().dir(), run_.options().fresh()));
  // A standby will resume from what the worker saves meanwhile.
  reply.mutable_opened()->set_has_state(worker.is_standby() || library_.has_state());
  connection.Send(reply);
  return absl::OkStatus();
}

absl::Status RequestHandler::Resume(const Worker& worker, Connection& connection,
                                    const Body::Resume& resume) {
  const int ranks = std::max(resume.ranks(), 1);
  if (!run_.is_open() || resume.rank() < 0 || resume.rank() >= ranks) return OutOfTurn();
  if (ranks == 1) RETURN_IF_ERROR(run_.first_machines_lock());
  // A rank that has just failed must stay to be blamed.
  const bool job_is_over = !worker.FirstFailure();
  for (Connection* other : worker.Trainers()) {
    if (other == &connection) continue;
    if (!other->connected()) {
      if (job_is_over) other->ForgetTraining();
    } else if (other->session().ranks != ranks || other->session().rank == resume.rank()) {
      return MisuseError(
          "another process of the command trains in this run already. For the ranks "
          "of one job, each must give Relight its collective.");
    }
  }
  RETURN_IF_ERROR(first_launch_.Admit(connection.pid(), worker.is_standby()));
  RETURN_IF_ERROR(run_.Settle(resume.origin(), resume.rank()));
  if (worker.Trainers().empty()) library_.saver().CommitParts();
  connection.session().rank = resume.rank();
  connection.session().ranks = ranks;
  connection.session().awaits_plan = true;
  if (ranks > 1) {  // Of an earlier run in this process, or on this connection.
    connection.session().restored.reset();
    connection.session().finished = false;
  }
  if (!worker.is_standby()) library_.SendPlan(connection);
  return absl::OkStatus();
}

absl::Status RequestHandler::Begin(Connection& connection, const Body::Begin& begin) {
  if (!connection.session().has_plan || begin.fork().step() < 0 || run_.machine() != 0)
    return OutOfTurn();
  RETURN_IF_ERROR(begin.has_fork() ? library_.StartLineage(begin.fork()) : run_.Begin());
  SendHistory(connection);
  return absl::OkStatus();
}

void RequestHandler::SendHistory(const Connection& connection) {
  pb::ToWorker reply;
  *reply.mutable_forked()->mutable_history() = run_.history();
  connection.Send(reply);
}

void RequestHandler::TakeNote(const Worker& worker, Connection& connection,
                              Connection::Message& message) {
  const Body& body = message.body;
  Connection::SessionState& session = connection.session();
  switch (body.body_case()) {
    case Body::kRestored:
      if (body.restored().id().step() < 0 || !pb::Tier_IsValid(body.restored().tier())) return;
      session.restored = body.restored();
      session.finished = body.restored().finished();
      session.refusal.reset();
      trained_on_gpu_ |= body.restored().uses_gpu();
      if (session.finished) names_.NoteFinished();
      return library_.NoteRestored(connection);
    case Body::kSeed:
      return first_launch_.seed().Adopt(body.seed(), run_.options().dir());
    case Body::kHoldSlot:
      if (const auto held =
              library_.slots().Hold(body.hold_slot(), session.rank, std::move(message.descriptors));
          !held.ok()) {
        around_.console.Say("a snapshot slot will not outlive the worker: ", held.message());
      }
      return;
    case Body::kDropSlot:
      return library_.slots().Drop(body.drop_slot());
    case Body::kSave:
      if (session.awaited_saves.insert(body.save().slot()).second)
        library_.saver().Save(body.save().slot());
      return;
    case Body::kWrote:
      if (session.ranks == 1) library_.saver().NoteOnDisk(body.wrote().id());
      session.awaited_saves.insert(0);
      return library_.saver().Save(0);
    case Body::kFinished:
      session.finished = true;
      names_.NoteFinished();
      if (absl::c_all_of(worker.Trainers(),
                         [](Connection* one) { return one->session().finished; })) {
        library_.NoteFinished(body.finished());
      }
      return;
    case Body::kStandbyRoom:
      session.standby_room = body.standby_room();
      return;
    case Body::kMetric:
    case Body::kTiming:
      if (!worker.HasRanks() || worker.Trainers().front() == &connection) RecordMeasurement(body);
      return;
    default:
      return;
  }
}

void RequestHandler::RecordMeasurement(const Body& body) {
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
  events_.Record(std::move(event));
}

}  // namespace relight
