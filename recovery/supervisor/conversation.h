// Answers what the library says from inside a worker, believing no more of it than it must.
#pragma once

#include "recovery/supervisor/as_started.h"
#include "recovery/supervisor/directory_names.h"
#include "recovery/supervisor/library_run.h"

namespace relight {

class Conversation {
 public:
  Conversation(Surroundings& around, RunDirectory& run, Recorder& recorder, LibraryRun& library,
               AsStarted& as_started);

  // Deals with every message that has arrived. Opening the run directory may wait.
  void Serve(Worker& worker);

 private:
  absl::Status Answer(Worker& worker, Line& line, Line::Message& message);
  absl::Status Greet(const Worker& worker, Line& line, const pb::FromWorker::Hello& hello);
  absl::Status Open(Worker& worker, Line& line, const pb::FromWorker::Open& open);
  absl::Status Resume(const Worker& worker, Line& line, const pb::FromWorker::Resume& resume);
  absl::Status Begin(Line& line, const pb::FromWorker::Begin& begin);
  void SendHistory(const Line& line);
  void TakeNote(const Worker& worker, Line& line, Line::Message& message);
  void RecordMeasurement(const pb::FromWorker& body);

  Surroundings& around_;
  RunDirectory& run_;
  Recorder& recorder_;
  LibraryRun& library_;
  AsStarted& as_started_;
  DirectoryNames names_;
  bool trained_on_gpu_ = false;
};

}  // namespace relight
