// Answers what the library says from inside a worker, believing no more of it than it must.
#pragma once

#include <memory>

#include "recovery/launch/first_launch.h"
#include "recovery/supervisor/library_run.h"
#include "recovery/workers/directory_names.h"

namespace relight {

// Messages are dealt with in order. While a request waits for its reply, all later ones wait in
// their connections, and the loop goes on. For the loop's thread.
class RequestHandler {
 public:
  RequestHandler(Console& console, const StopRequest& stop, RunContext& run, EventSink& events,
                 LibraryRun& library, FirstLaunch& first_launch)
      : console_(console),
        stop_(stop),
        run_(run),
        events_(events),
        library_(library),
        first_launch_(first_launch) {}

  // Deals with the messages that have arrived, until one makes it busy.
  void Serve(const std::shared_ptr<Worker>& worker);
  bool busy() const { return busy_; }

 private:
  void Answer(Worker& worker, Connection& connection, Connection::Message& message,
              const Done& done);
  absl::Status Greet(const Worker& worker, Connection& connection,
                     const pb::FromWorker::Hello& hello);
  void Open(Worker& worker, Connection& connection, const pb::FromWorker::Open& open,
            const Done& done);
  void Resume(const Worker& worker, Connection& connection, const pb::FromWorker::Resume& resume,
              const Done& done);
  Done SendingHistory(Connection& connection, const Done& done);
  void TakeNote(const Worker& worker, Connection& connection, Connection::Message& message);
  void RecordMeasurement(const pb::FromWorker& body);

  Console& console_;
  const StopRequest& stop_;
  RunContext& run_;
  EventSink& events_;
  LibraryRun& library_;
  FirstLaunch& first_launch_;
  DirectoryNames names_;
  bool busy_ = false;
  bool trained_on_gpu_ = false;
};

}  // namespace relight
