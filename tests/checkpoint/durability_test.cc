// Breaks the file system at every operation of one call in turn, and loses machines at random.
#include <cerrno>
#include <set>

#include "absl/strings/match.h"
#include "base/error.h"
#include "tests/checkpoint/support/colab.h"
#include "tests/checkpoint/support/memory_file_system.h"
#include "tests/checkpoint/support/run.h"

namespace relight::test {
namespace {

enum class Fault { kPowerLoss, kOneIoError, kLastingIoErrors, kOneFullDisk, kDiskStaysFull };

class Durability : public ::testing::TestWithParam<Fault> {
 protected:
  // `call` runs under the fault. Then the power fails, for the other faults only after `live` has
  // looked, and `check` gets a new process's view of what is left.
  struct Scenario {
    std::function<void(RunDir&)> prepare;
    std::function<absl::Status(RunDir&)> call;
    std::function<void(RunDir&, const absl::Status&)> check;
    std::function<void(RunDir&, const absl::Status&)> live = nullptr;
  };

  void AtEveryOperation(const Scenario& scenario, const std::string& mirror = "") {
    std::mt19937_64 random(Seed());
    int faulted_calls = 0;
    for (int at = 0, fired = 1; fired > 0; ++at) {
      std::vector<Luck> lucks = {Luck::kAllLost, Luck::kAllKept};
      lucks.resize(GetParam() == Fault::kPowerLoss ? 8 : 3, Luck::kRandom);
      for (const Luck luck : lucks) {
        SCOPED_TRACE(testing::Message()
                     << "operation " << at << ", luck " << static_cast<int>(luck));
        fs_ = MemoryFileSystem();
        RunDir run(fs_, "/run", mirror);
        scenario.prepare(run);
        fired = 0;
        Break(at, fired);
        const absl::Status status = scenario.call(run);
        fs_.before = nullptr;
        faulted_calls += fired > 0 ? 1 : 0;
        ASSERT_TRUE(fired > 0 || status.ok()) << status;
        if (scenario.live && GetParam() != Fault::kPowerLoss) scenario.live(run, status);

        fs_.LosePower(luck, random);
        RunDir next(fs_, "/run", mirror);
        next.options = run.options;
        scenario.check(next, status);
        if (HasFailure()) return;
      }
    }
    EXPECT_GT(faulted_calls, 5);
  }

  int Leftovers() const {
    int count = 0;
    for (const auto& [path, bytes] : fs_.Files()) {
      count += absl::StrContains(path, ".partial/") || absl::StrContains(path, ".trash/") ? 1 : 0;
    }
    return count;
  }

  // All that is listed must verify.
  static void ExpectAllWhole(RunDir& run) {
    for (const Candidate& candidate : Must(run.store.List(run.history)).candidates) {
      auto checkpoint = run.store.Open(candidate);
      EXPECT_OK(checkpoint.ok() ? checkpoint->Verify() : checkpoint.status());
    }
  }

  MemoryFileSystem fs_;

 private:
  void Break(int at, int& fired) {
    const Fault fault = GetParam();
    const bool full = fault == Fault::kOneFullDisk || fault == Fault::kDiskStaysFull;
    const bool once = fault == Fault::kOneIoError || fault == Fault::kOneFullDisk;
    fs_.before = [=, &fired, seen = 0](std::string_view operation,
                                       const std::string& path) mutable {
      static const std::set<std::string_view> needs_room = {"create", "append", "sync", "mkdir",
                                                            "rename"};
      if (fault == Fault::kDiskStaysFull && needs_room.count(operation) == 0)
        return absl::OkStatus();
      if (seen++ < at || (once && fired > 0)) return absl::OkStatus();
      ++fired;
      return absl::ErrnoToStatus(full ? ENOSPC : EIO, path);
    };
  }
};

std::string FaultName(const ::testing::TestParamInfo<Fault>& info) {
  const char* names[] = {"PowerLoss", "OneIoError", "LastingIoErrors", "OneFullDisk",
                         "DiskStaysFull"};
  return names[info.index];
}

INSTANTIATE_TEST_SUITE_P(, Durability,
                         ::testing::Values(Fault::kPowerLoss, Fault::kOneIoError,
                                           Fault::kLastingIoErrors, Fault::kOneFullDisk,
                                           Fault::kDiskStaysFull),
                         FaultName);

void ExpectOldOrNew(int64_t found, int64_t old_step, int64_t new_step, const absl::Status& status) {
  EXPECT_TRUE(found == new_step || (found == old_step && !status.ok())) << found << " " << status;
}

TEST_P(Durability, TheFirstSaveLeavesNothingOrAll) {
  AtEveryOperation({[](RunDir&) {},
                    [](RunDir& run) { return SaveStep(run.store, run.history, 1).status(); },
                    [](RunDir& run, const absl::Status& status) {
                      ExpectOldOrNew(run.ResumedStep(), -1, 1, status);
                    }});
}

TEST_P(Durability, ASaveLeavesOldOrNewAndCanBeRepeated) {
  AtEveryOperation({[](RunDir& run) { run.Advance(1); },
                    [](RunDir& run) { return SaveStep(run.store, run.history, 2).status(); },
                    [&](RunDir& run, const absl::Status& status) {
                      ExpectOldOrNew(run.ResumedStep(), 1, 2, status);
                      EXPECT_OK(ResumeSmall(run.store, run.history, 1));
                      ExpectAllWhole(run);
                      run.Advance(2);
                      run.options.set_keep_last(1);
                      run.Advance(3);
                      EXPECT_EQ(run.LocalSteps(), StepList{3});
                      EXPECT_EQ(Leftovers(), 0);
                    },
                    [&](RunDir&, const absl::Status& status) {
                      EXPECT_EQ(ErrorKindOf(status),
                                status.ok() ? ErrorKind::kNone : ErrorKind::kStorage);
                      EXPECT_TRUE(Leftovers() == 0 || GetParam() == Fault::kLastingIoErrors);
                    }});
}

TEST_P(Durability, ReplacingTheOnlyCheckpointNeverLeavesNone) {
  AtEveryOperation({[](RunDir& run) { run.Advance(1); },
                    [](RunDir& run) {
                      Sample again = SmallSample(Id(1));
                      again.state.set_finished(true);
                      return Save(run.store, run.history, again).status();
                    },
                    [](RunDir& run, const absl::Status& status) {
                      ASSERT_EQ(run.ResumedStep(), 1);
                      const Candidate first = Must(run.store.List(run.history)).candidates.front();
                      EXPECT_TRUE(!status.ok() ||
                                  Must(run.store.Open(first)).reader.state().finished());
                    }});
}

TEST_P(Durability, PruningKeepsWhatItShouldAndLeavesNothingBroken) {
  AtEveryOperation({[](RunDir& run) {
                      for (int step = 1; step <= 5; ++step) {
                        Sample sample = SmallSample(Id(step));
                        (*sample.state.mutable_metrics())["loss"] = step == 1 ? 0 : 1;
                        Must(Save(run.store, run.history, sample));
                      }
                      run.options.set_keep_last(2);
                      run.options.set_keep_best("loss:min");
                    },
                    [](RunDir& run) { return run.store.Prune(run.options, run.history); },
                    [&](RunDir& run, const absl::Status&) {
                      for (const int step : {1, 4, 5})
                        EXPECT_OK(ResumeSmall(run.store, run.history, step));
                      // Without room for a rename, a folder is emptied where it stands.
                      if (GetParam() == Fault::kPowerLoss) ExpectAllWhole(run);
                      EXPECT_OK(run.store.Prune(run.options, run.history));
                      EXPECT_EQ(run.LocalSteps(), (StepList{5, 4, 1}));
                      EXPECT_EQ(Leftovers(), 0);
                    }});
}

TEST_P(Durability, AForkHappensOrDoesNot) {
  AtEveryOperation({[](RunDir& run) {
                      run.Advance(1);
                      run.Advance(2);
                    },
                    [](RunDir& run) {
                      pb::Fork fork;
                      fork.set_step(1);
                      return AppendFork(run.fs, "/run", run.history, fork).status();
                    },
                    [](RunDir& run, const absl::Status& status) {
                      ExpectOldOrNew(run.ResumedStep(), 2, 1, status);
                    }});
}

TEST_P(Durability, SettingAsideHappensOrDoesNotAndLosesNothing) {
  AtEveryOperation({[](RunDir& run) {
                      run.Advance(1);
                      Must(run.Mirror().status);
                    },
                    [](RunDir& run) {
                      RETURN_IF_ERROR(run.StartOver().status());
                      return run.Mirror().status;
                    },
                    [&](RunDir& run, const absl::Status& status) {
                      ExpectOldOrNew(run.ResumedStep(), 1, -1, status);
                      int tensor_files = 0;
                      for (const auto& [path, bytes] : fs_.Files()) {
                        tensor_files += absl::EndsWith(path, ".safetensors") ? 1 : 0;
                      }
                      EXPECT_EQ(tensor_files, 2);
                      if (run.ResumedStep() == 1) return;
                      Must(run.Mirror().status);
                      EXPECT_EQ(Must(fs_.List("/mirror/checkpoints")).size(), 0);
                    }},
                   "/mirror");
}

TEST_P(Durability, TheFirstMirrorPassLeavesNothingOrAllWithItsFrozenSet) {
  AtEveryOperation({[](RunDir& run) {
                      Sample frozen = SmallSample(Id(0));
                      Must(run.store.SaveFrozen(7, frozen.state, frozen));
                      Sample sample = SmallSample(Id(1));
                      sample.state.set_frozen_id(7);
                      run.SaveAndPrune(sample);
                    },
                    [](RunDir& run) { return run.Mirror().status; },
                    [](RunDir& run, const absl::Status& status) {
                      const int64_t found = RunDir(run.fs, "/new", "/mirror").ResumedStep();
                      ExpectOldOrNew(found, -1, 1, status);
                    }},
                   "/mirror");
}

TEST_P(Durability, AMirrorPassLeavesOldOrNewAndCatchesUp) {
  AtEveryOperation({[&](RunDir& run) {
                      run.options.set_keep_last(1);
                      for (int step = 1; step <= 3; ++step) {
                        run.Advance(step);
                        Must(run.Mirror().status);
                        fs_.Wait(absl::Hours(1));
                      }
                      run.Advance(4);
                    },
                    [](RunDir& run) { return run.Mirror().status; },
                    [&](RunDir& run, const absl::Status& status) {
                      ExpectOldOrNew(RunDir(fs_, "/new", "/mirror").ResumedStep(), 3, 4, status);
                      EXPECT_OK(run.Mirror().status);
                      const StepList steps = run.MirroredSteps();
                      EXPECT_EQ(std::set<int64_t>(steps.begin(), steps.end()),
                                (std::set<int64_t>{3, 4}));
                      EXPECT_EQ(run.LocalSteps(), StepList{4});
                    }},
                   "/mirror");
}

constexpr char kDir[] = "/content/run";
constexpr char kOnDrive[] = "/content/drive/MyDrive/runs/gpt";

// Runs on Drive for a random time, and loses the machine with uploads outstanding.
void LoseAMachine(bool as_mirror, std::mt19937_64& random, int& fallbacks, int& twins) {
  Colab colab;
  const std::string dir = as_mirror ? kDir : kOnDrive;
  const std::string mirror = as_mirror ? kOnDrive : "";
  RunDir run(colab, dir, mirror);
  run.options.set_keep_last(1);
  const int steps = 1 + static_cast<int>(random() % 20);
  const absl::Duration interval = absl::Seconds(30 + random() % 300);
  std::map<int, std::vector<std::string>> files_of;
  for (int step = 1; step <= steps; ++step) {
    if (step > 1) colab.Wait(interval);
    run.Advance(step);
    if (as_mirror) Must(run.Mirror().status);
    for (const char* name : {"/manifest.pb", "/rank-0.safetensors"}) {
      files_of[step].push_back(Must(ReadWholeFile(colab, Must(run.Resume()).path + name, 1 << 20)));
    }
  }
  colab.Replace(Luck::kRandom, random);
  twins += colab.MakeTwins(kOnDrive, random);

  std::set<std::string> arrived;
  for (const auto& [path, bytes] : colab.drive.Files()) {
    if (!absl::StrContains(path, ".trash")) arrived.insert(bytes);
  }
  int newest = -1;
  for (const auto& [step, files] : files_of) {
    if (arrived.count(files[0]) != 0 && arrived.count(files[1]) != 0) newest = step;
  }
  ASSERT_TRUE(newest > 0 || interval * (steps - 1) < Colab::kSlowestUpload)
      << "no fallback was kept";
  if (newest < 0) return;
  fallbacks += newest < steps ? 1 : 0;
  RunDir next(colab, dir, mirror);
  ASSERT_EQ(next.ResumedStep(), newest);
  next.Advance(newest + 1);
  EXPECT_TRUE(!as_mirror || next.Mirror().status.ok());
  EXPECT_EQ(RunDir(colab, as_mirror ? "/content/third" : dir, mirror).ResumedStep(), newest + 1);
}

TEST(Drive, ResumeFindsTheNewestCheckpointThatArrived) {
  std::mt19937_64 random(Seed());
  for (const bool as_mirror : {true, false}) {
    int fallbacks = 0;
    int twins = 0;
    for (int round = 0; round < 300 && !HasFailure(); ++round) {
      SCOPED_TRACE(testing::Message() << "as mirror " << as_mirror << ", round " << round);
      LoseAMachine(as_mirror, random, fallbacks, twins);
    }
    EXPECT_GT(fallbacks, 50);
    EXPECT_GT(twins, 300);
  }
}

// The tests above mean something only if the double does forget.
TEST(MemoryFileSystem, ForgetsWhatWasNotSynced) {
  std::mt19937_64 random(Seed());
  std::set<std::string> outcomes;
  for (int i = 0; i < 5000; ++i) {
    MemoryFileSystem fs;
    Must(ReplaceFile(fs, "/synced", "ab"));
    Must(Must(fs.Create("/loose", 0))->Append("ab"));
    fs.LosePower(Luck::kRandom, random);
    auto files = fs.Files();
    EXPECT_EQ(files["/synced"], "ab");
    outcomes.insert(files.count("/loose") != 0 ? files["/loose"] : "gone");
  }
  for (const std::string& outcome : {std::string("gone"), std::string(), std::string("a"),
                                     std::string("a\0", 2), std::string("ab")}) {
    EXPECT_EQ(outcomes.count(outcome), 1) << outcome;
  }
}

}  // namespace
}  // namespace relight::test
