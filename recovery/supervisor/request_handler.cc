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

bool IsPeer(const Connection& other, int rank, int ranks) {
  return other.connected() && other.session().ranks == ranks && other.session().rank != rank;
}

absl::Status CheckTrainsAlone(const Worker& worker, const Connection& connection, int rank,
                              int ranks) {
  for (const Connection* other : worker.Trainers()) {
    if (other == &connection || !other->IsTraining() || IsPeer(*other, rank, ranks)) continue;
    return MisuseError(
        "another process of the command is training, and a command has one run at a time. Start "
        "them one after another, or give each its own command. For the ranks of one job, each "
        "must give Relight its collective.");
  }
  return absl::OkStatus();
}

void ForgetEarlierTrainers(const Worker& worker, const Connection& connection, int rank,
                           int ranks) {
  if (worker.FirstFailure()) return;  // That rank must stay to be blamed.
  for (Connection* other : worker.Trainers()) {
    if (other != &connection && !IsPeer(*other, rank, ranks)) other->ForgetTraining();
  }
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
  if (!busy_ && !worker->is_standby()) TellOfFinalSave(worker);
}

// Not as a request, which would hold up the other ranks' word that they have finished.
void RequestHandler::TellOfFinalSave(const std::shared_ptr<Worker>& worker) {
  const auto is_unheard = [](Connection* one) {
    return one->connected() && !one->session().finished;
  };
  std::vector<Connection*> waiting;
  for (const auto& one : worker->connections()) {
    if (!one->awaits_final_save()) continue;
    const bool is_saving =
        library().saver().busy() || absl::c_any_of(worker->Trainers(), is_unheard);
    if (!is_saving || !one->session().has_plan) waiting.push_back(one.get());
  }
  if (waiting.empty()) return;
  busy_ = true;
  // The program may go on to move or remove the directory.
  run().AfterWrites([this, worker, waiting](const absl::Status&) {
    busy_ = false;
    pb::ToWorker reply;
    reply.mutable_done();
    for (Connection* one : waiting) one->Send(reply);
  });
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
      if (!has_plan || body.begin().fork().step() < 0 || run().machine() != 0)
        return done(OutOfTurn());
      if (!body.begin().has_fork()) return run().Begin(SendingHistory(connection, done));
      return library().StartLineage(body.begin().fork(), SendingHistory(connection, done));
    case Body::kReadHistory:
      return has_plan ? run().ReloadHistory(SendingHistory(connection, done)) : done(OutOfTurn());
    case Body::kInjecting:
      if (!has_plan) return done(OutOfTurn());
      return run().RecordInjection(body.injecting(), [&connection, done] {
        pb::ToWorker reply;
        reply.mutable_done();
        connection.Send(reply);
        done(absl::OkStatus());
      });
    case Body::kTakeSlot: {
      if (!has_plan) return done(OutOfTurn());
      library().slots().Drop(body.take_slot());
      pb::ToWorker reply;
      reply.mutable_done();
      connection.Send(reply);
      break;
    }
    case Body::kSourceFile:
      first_launch_.NoteSourceFile(body.source_file());
      break;
    case Body::kUnprotected:
      if (worker.is_standby()) {
        worker.KillAfter(absl::ZeroDuration());  // Or it would train beside the worker.
        break;
      }
      runs_.set_unprotected(true);
      if (has_plan && !connection.session().finished) run().Abandon();
      break;
    default:
      if (has_plan) TakeNote(worker, connection, message);  // A standby has no say in the run.
  }
  done(absl::OkStatus());
}

absl::Status RequestHandler::Greet(const Worker& worker, Connection& connection,
                                   const Body::Hello& hello) {
  runs_.NoteUsesLibrary();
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
  if (open.settings().count(kUneditedSetting) == 0) runs_.set_unprotected(false);
  // Before the new trainer's first words cover the old one's.
  for (Connection* trainer : worker.Trainers()) {
    if (!worker.HasRanks()) trainer->NoteIfVanished();
  }
  runs_.Open(
      worker, connection, open, [=, &connection](absl::StatusOr<pb::ToWorker::Opened> opened) {
        if (!opened.ok()) return done(opened.status());
        opened->set_seed_is_fixed(seeded_run_ && seeded_run_ != connection.run());
        const auto reply = [&connection, opened = *opened](uint32_t seed) {
          pb::ToWorker message;
          *message.mutable_opened() = opened;
          message.mutable_opened()->set_seed(seed);
          connection.Send(message);
        };
        first_launch_.FindSeed(opened->options(), open.settings().count(kUneditedSetting) > 0,
                               WithValue(done, reply));
      });
}

// A shell goes on to its next trainer whatever has become of the last, whose result that may need.
bool RequestHandler::EndsAttempt(const Worker& worker, const Connection& connection) const {
  const Connection::SessionState& session = worker.session();
  return !runs_.IsCurrent(connection) &&
         (stop_.requested() || session.fault || session.leaving || worker.FirstFailure());
}

void RequestHandler::Resume(Worker& worker, Connection& connection, const Body::Resume& resume,
                            const Done& done) {
  const int rank = resume.rank();
  const int ranks = std::max(resume.ranks(), 1);
  if (!connection.run() || rank < 0 || rank >= ranks) return done(OutOfTurn());
  if (EndsAttempt(worker, connection)) {
    worker.KillAfter(absl::ZeroDuration());
    return done(absl::OkStatus());
  }
  const RunContext& opened = runs_.all()[*connection.run()].context;
  if (ranks == 1 && !opened.first_machines_lock().ok()) return done(opened.first_machines_lock());
  InOrder({[&](const Done& next) { next(CheckTrainsAlone(worker, connection, rank, ranks)); },
           [this, &worker, pid = connection.pid()](const Done& next) {
             first_launch_.Admit(pid, worker.is_standby(), next);
           },
           [this, &worker, &connection, rank, ranks, origin = resume.origin()](const Done& next) {
             // A standby enters its run when it takes over.
             worker.is_standby() ? next(absl::OkStatus())
                                 : Admit(worker, connection, rank, ranks, origin, next);
           },
           [this, &worker, &connection, rank, ranks](const Done& next) {
             connection.AwaitPlan(rank, ranks);
             if (!worker.is_standby()) library().SendPlan(connection);
             next(absl::OkStatus());
           }},
          done);
}

void RequestHandler::Admit(const Worker& worker, const Connection& connection, int rank, int ranks,
                           const pb::Origin& origin, const Done& done) {
  InOrder({[&](const Done& next) { runs_.Enter(connection, next); },
           [this, rank, origin](const Done& next) { run().Admit(origin, rank, next); },
           [this, &worker, &connection, rank, ranks](const Done& next) {
             ForgetEarlierTrainers(worker, connection, rank, ranks);
             worker.Trainers().empty() ? library().saver().CommitParts(next)
                                       : next(absl::OkStatus());
           }},
          done);
}

Done RequestHandler::SendingHistory(Connection& connection, const Done& done) {
  return [this, &connection, done](const absl::Status& status) {
    pb::ToWorker reply;
    *reply.mutable_forked()->mutable_history() = run().history();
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
      if (session.finished) runs_.NoteOver();
      return library().NoteRestored(connection);
    case Body::kSeed:
      seeded_run_ = connection.run();
      return first_launch_.AdoptSeed(body.seed(), run().options().dir());
    case Body::kHoldSlot:
      if (const auto held = library().slots().Hold(body.hold_slot(), session.rank,
                                                   std::move(message.descriptors));
          !held.ok()) {
        console_.Say("a snapshot slot will not outlive the worker: ", held.message());
      }
      return;
    case Body::kDropSlot:
      return library().slots().Drop(body.drop_slot());
    case Body::kHoldRecords:
      return library().rescuer().Hold(body.hold_records(), std::move(message.descriptors));
    case Body::kSave:
      return library().saver().Save(body.save().slot(), session.rank);
    case Body::kWrote:
      if (session.ranks == 1) library().saver().NoteOnDisk(body.wrote().id());
      return library().saver().Commit();
    case Body::kFinished:
      runs_.NoteOver();
      if (absl::c_all_of(worker.Trainers(),
                         [](Connection* one) { return one->session().finished; })) {
        library().NoteFinished(body.finished());
      }
      return;
    case Body::kUndone:
      return library().NoteUndone(body.undone());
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
  events().Record(std::move(event));
}

}  // namespace relight
