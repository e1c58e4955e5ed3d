// Answers what the library says from inside a worker, believing no more of it than it must.
#pragma once

#include "recovery/supervisor/library_run.h"

namespace relight {

class Conversation {
 public:
  Conversation(Surroundings& around, RunDirectory& run, Recorder& recorder, LibraryRun& library);

  // Deals with every message that has arrived. Opening the run directory may wait.
  void Serve(Worker& worker);

 private:
  absl::Status Answer(Worker& worker, Worker::Message& message);
  absl::Status Greet(Worker& worker, const pb::FromWorker::Hello& hello);
  absl::Status Open(Worker& worker, const pb::FromWorker::Open& open);
  absl::Status Resume(Worker& worker);
  absl::Status StartLineage(Worker& worker, const pb::FromWorker::StartLineage& start);
  void TakeNote(Worker& worker, Worker::Message& message);

  Surroundings& around_;
  RunDirectory& run_;
  Recorder& recorder_;
  LibraryRun& library_;
};

}  // namespace relight
