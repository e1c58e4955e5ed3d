// Answers what the library says from inside a worker, believing no more of it than it must.
#pragma once

#include <memory>
#include <optional>

#include "recovery/launch/first_launch.h"
#include "recovery/supervisor/program_runs.h"

namespace relight {

// Messages are dealt with in order. While a request waits for its reply, all later ones wait in
// their connections, and the loop goes on. For the loop's thread.
class RequestHandler {
 public:
  RequestHandler(Console& console, const StopRequest& stop, ProgramRuns& runs,
                 FirstLaunch& first_launch)
      : console_(console), stop_(stop), runs_(runs), first_launch_(first_launch) {}

  // Deals with the messages that have arrived, until one makes it busy.
  void Serve(const std::shared_ptr<Worker>& worker);
  bool busy() const { return busy_; }

 private:
  RunContext& run() const { return runs_.current().context; }
  LibraryRun& library() const { return runs_.current().library; }
  EventSink& events() const { return runs_.current().events; }
  void TellOfFinalSave(const std::shared_ptr<Worker>& worker);
  void Answer(Worker& worker, Connection& connection, Connection::Message& message,
              const Done& done);
  absl::Status Greet(const Worker& worker, Connection& connection,
                     const pb::FromWorker::Hello& hello);
  void Open(Worker& worker, Connection& connection, const pb::FromWorker::Open& open,
            const Done& done);
  void Resume(Worker& worker, Connection& connection, const pb::FromWorker::Resume& resume,
              const Done& done);
  bool EndsAttempt(const Worker& worker, const Connection& connection) const;
  void Admit(const Worker& worker, const Connection& connection, int rank, int ranks,
             const pb::Origin& origin, const Done& done);
  Done SendingHistory(Connection& connection, const Done& done);
  void TakeNote(const Worker& worker, Connection& connection, Connection::Message& message);
  void RecordMeasurement(const pb::FromWorker& body);

  Console& console_;
  const StopRequest& stop_;
  ProgramRuns& runs_;
  FirstLaunch& first_launch_;
  bool busy_ = false;
  std::optional<int> seeded_run_;  // The one that has settled the command's seed.
};

}  // namespace relight
