// Answers what the library says from inside a worker, believing no more of it than it must.
#pragma once

#include "recovery/supervisor/directory_names.h"
#include "recovery/supervisor/first_launch.h"
#include "recovery/supervisor/library_run.h"

namespace relight {

class RequestHandler {
 public:
  RequestHandler(Surroundings& around, RunContext& run, EventSink& events, LibraryRun& library,
                 FirstLaunch& first_launch);

  // Deals with every message that has arrived. Opening the run directory may wait.
  void Serve(Worker& worker);

 private:
  absl::Status Answer(Worker& worker, Connection& connection, Connection::Message& message);
  absl::Status Greet(const Worker& worker, Connection& connection,
                     const pb::FromWorker::Hello& hello);
  absl::Status Open(Worker& worker, Connection& connection, const pb::FromWorker::Open& open);
  absl::Status Resume(const Worker& worker, Connection& connection,
                      const pb::FromWorker::Resume& resume);
  absl::Status Begin(Connection& connection, const pb::FromWorker::Begin& begin);
  void SendHistory(const Connection& connection);
  void TakeNote(const Worker& worker, Connection& connection, Connection::Message& message);
  void RecordMeasurement(const pb::FromWorker& body);

  Surroundings& around_;
  RunContext& run_;
  EventSink& events_;
  LibraryRun& library_;
  FirstLaunch& first_launch_;
  DirectoryNames names_;
  bool trained_on_gpu_ = false;
};

}  // namespace relight
