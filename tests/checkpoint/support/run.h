// A run directory, used in the order that a supervisor uses it.
#pragma once

#include <string>

#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/lineage.h"
#include "tests/checkpoint/support/sample.h"
#include "tests/support/testing.h"

namespace relight::test {

struct RunDir {
  RunDir(FileSystem& file_system, const std::string& dir, const std::string& mirror = "")
      : fs(file_system), store(fs, dir, mirror) {
    options.set_dir(dir);
    options.set_mirror(mirror);
    Must(EnsureDirs(fs, dir));
    history = Must(LoadHistory(fs, dir, mirror));
  }

  void SaveAndPrune(const Sample& sample) {
    Must(Save(store, history, sample));
    Must(store.Prune(options, history));
  }
  void Advance(int64_t step) { SaveAndPrune(SmallSample(Id(step))); }

  void Fork(int64_t step) {
    pb::Fork fork;
    fork.set_step(step);
    history = Must(AppendFork(fs, options.dir(), history, fork));
  }

  // As --fresh does. The next Mirror does the rest.
  absl::StatusOr<std::string> StartOver() {
    ASSIGN_OR_RETURN(history, NameFreshRun(fs, options.dir(), options.mirror()));
    return SetAside(fs, options.dir(), history);
  }

  MirrorResult Mirror() { return MirrorPass(fs, options, history); }
  absl::StatusOr<Resumed> Resume() { return ResumeSmall(store, history); }

  // -1 if the run would start from nothing.
  int64_t ResumedStep() {
    const Resumed resumed = Must(Resume());
    return resumed.id ? resumed.id->step() : -1;
  }

  std::vector<int64_t> StepsIn(const std::string& root) {
    Store only(fs, root);
    return Steps(only, history);
  }
  std::vector<int64_t> LocalSteps() { return StepsIn(options.dir()); }
  std::vector<int64_t> MirroredSteps() { return StepsIn(options.mirror()); }

  FileSystem& fs;
  Store store;
  pb::Options options;
  pb::History history;
};

using StepList = std::vector<int64_t>;

}  // namespace relight::test
