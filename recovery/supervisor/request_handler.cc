#include "recovery/supervisor/request_handler.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/error.h"
#include "base/version.h"
#include "proto/json.h"

namespace relight {
namespace {

using Body = pb::FromWorker;

absl::Status OutOfTurn() { return MisuseError("the library sent a request out of turn"); }

void Deny(Connection& connection, const absl::Status& status) {
  pb::ToWorker reply;
  const ErrorKind kind = ErrorKindOf(Escalate(status, ErrorKind::kStorage));
  reply.mutable_denied()->set_error_kind(static_cast<int>(kind));
  reply.mutable_denied()->set_message(ValidUtf8(status.message()));
  connection.Send(reply);
}

// Forgets the trainers that `connection` follows, and refuses one that would train beside it.
absl::Status MakeRoom(const Worker& worker, const Connection& connection, int rank, int ranks) {
  // A rank that has just failed must stay to be blamed.
  const bool job_is_over = !worker.FirstFailure();
  for (Connection* other : worker.Trainers()) {
    if (other == &connection) continue;
    if (!other->connected()) {
      if (job_is_over) other->ForgetTraining();
    } else if (other->session().ranks != ranks || other->session().rank == rank) {
      return MisuseError(
          "another process of the command trains in this run already. For the ranks "
          "of one job, each must give Relight its collective.");
    }
  }
  return absl::OkStatus();
}

}  // namespace

void RequestHandler::Serve(const std::shared_ptr<Worker>& worker) {
  for (const auto& connection : worker->connections()) {
    while (!busy_) {
      std::optional<Connection::Message> message = connection->NextMessage();
      if (!message) break;
      busy_ = true;
      // It holds the worker, since a standby may be sent away meanwhile.
      const Done done = [this, worker, &asker = *connection](const absl::Status& status) {
        busy_ = false;
        // Only a worker with a plan is left alive to hear it after a stop.
        if (!status.ok() && (!stop_.requested() || asker.session().has_plan)) Deny(asker, status);
      };
      Answer(*worker, *connection, *message, done);
    }
  }
}

void RequestHandler::Answer(Worker& worker, Connection& connection, Connection::Message& message,
                            const Done& done) {
  const Body& body = message.body;
  const bool has_plan = connection.session().has_plan;
  switch (body.body_case()) {
    case Body::kHello:
      return done(Greet(worker, connection, body.hello()));
    case Body::kOpen:
      return Open(worker, connection, body.open(), done);
    case Body::kResume:
      return Resume(worker, connection, body.resume(), done);
    case Body::kBegin:
      if (!has_plan || body.begin().fork().step() < 0 || run_.machine() != 0)
        return done(OutOfTurn());
      if (!body.begin().has_fork()) return run_.Begin(SendingHistory(connection, done));
      return library_.StartLineage(body.begin().fork(), SendingHistory(connection, done));
    case Body::kReadHistory:
      return has_plan ? run_.ReloadHistory(SendingHistory(connection, done)) : done(OutOfTurn());
    case Body::kInjecting:
      if (!has_plan) return done(OutOfTurn());
      return run_.RecordInjection(body.injecting(), [&connection, done] {
        pb::ToWorker reply;
        reply.mutable_done();
        connection.Send(reply);
        done(absl::OkStatus());
      });
    case Body::kSourceFile:
      first_launch_.NoteSourceFile(body.source_file());
      break;
    case Body::kUnprotected:
      if (worker.is_standby()) break;
      library_.set_unprotected(true);
      if (has_plan && !connection.session().finished) run_.Abandon();
      break;
    default:
      if (has_plan) TakeNote(worker, connection, message);  // A standby has no say in the run.
  }
  done(absl::OkStatus());
}

absl::Status RequestHandler::Greet(const Worker& worker, Connection& connection,
                                   const Body::Hello& hello) {
  library_.NoteInUse();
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

void RequestHandler::Open(Worker& worker, Connection& connection, const Body::Open& open,
                          const Done& done) {
  Settings settings(open.settings().begin(), open.settings().end());
  if (settings.count(kUneditedSetting) == 0) library_.set_unprotected(false);
  const absl::StatusOr<bool> is_open = names_.IsOpenAlready(worker, open.dir());
  if (!is_open.ok()) return done(is_open.status());
  if (!*is_open && !open.dir().empty()) settings["dir"] = open.dir();
  run_.AllowMachines(open.most_machines());

  const auto reply = [this, &worker, &connection, dir = open.dir()](uint32_t seed) {
    names_.NoteOpened(worker, dir);
    pb::ToWorker message;
    pb::ToWorker::Opened& opened = *message.mutable_opened();
    *opened.mutable_options() = run_.options();
    opened.set_machine(run_.machine());
    opened.set_needs_gpu(trained_on_gpu_);
    opened.set_seed(seed);
    // A standby will resume from what the worker saves meanwhile.
    opened.set_has_state(worker.is_standby() || library_.has_state());
    connection.Send(message);
  };
  InOrder({[this, settings](const Done& next) { run_.Configure(settings, next); },
           [this](const Done& next) { run_.OpenDefault(next); },
           [this, reply](const Done& next) {
             first_launch_.FindSeed(run_.options(), run_.is_unedited(), WithValue(next, reply));
           }},
          done);
}

void RequestHandler::Resume(const Worker& worker, Connection& connection,
                            const Body::Resume& resume, const Done& done) {
  const int rank = resume.rank();
  const int ranks = std::max(resume.ranks(), 1);
  if (!run_.is_open() || rank < 0 || rank >= ranks) return done(OutOfTurn());
  if (ranks == 1 && !run_.first_machines_lock().ok()) return done(run_.first_machines_lock());
  InOrder(
      {[&](const Done& next) { next(MakeRoom(worker, connection, rank, ranks)); },
       [this, &worker, pid = connection.pid()](const Done& next) {
         first_launch_.Admit(pid, worker.is_standby(), next);
       },
       [this, rank, origin = resume.origin()](const Done& next) { run_.Admit(origin, rank, next); },
       [this, &worker](const Done& next) {
         worker.Trainers().empty() ? library_.saver().CommitParts(next) : next(absl::OkStatus());
       },
       [this, &worker, &connection, rank, ranks](const Done& next) {
         connection.AwaitPlan(rank, ranks);
         if (!worker.is_standby()) library_.SendPlan(connection);
         next(absl::OkStatus());
       }},
      done);
}

Done RequestHandler::SendingHistory(Connection& connection, const Done& done) {
  return [this, &connection, done](const absl::Status& status) {
    pb::ToWorker reply;
    *reply.mutable_forked()->mutable_history() = run_.history();
    if (status.ok()) connection.Send(reply);
    done(status);
  };
}

void RequestHandler::TakeNote(const Worker& worker, Connection& connection,
                              Connection::Message& message) {
  const Body& body = message.body;
  const Connection::SessionState& session = connection.session();
  switch (body.body_case()) {
    case Body::kRestored:
      trained_on_gpu_ |= body.restored().uses_gpu();
      if (session.finished) names_.NoteFinished();
      return library_.NoteRestored(connection);
    case Body::kSeed:
      return first_launch_.AdoptSeed(body.seed(), run_.options().dir());
    case Body::kHoldSlot:
      if (const auto held =
              library_.slots().Hold(body.hold_slot(), session.rank, std::move(message.descriptors));
          !held.ok()) {
        console_.Say("a snapshot slot will not outlive the worker: ", held.message());
      }
      return;
    case Body::kDropSlot:
      return library_.slots().Drop(body.drop_slot());
    case Body::kSave:
      return library_.saver().Save(body.save().slot(), session.rank);
    case Body::kWrote:
      if (session.ranks == 1) library_.saver().NoteOnDisk(body.wrote().id());
      return library_.saver().Commit();
    case Body::kFinished:
      names_.NoteFinished();
      if (absl::c_all_of(worker.Trainers(),
                         [](Connection* one) { return one->session().finished; })) {
        library_.NoteFinished(body.finished());
      }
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
