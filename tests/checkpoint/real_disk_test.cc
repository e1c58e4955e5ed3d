// What no double can show: real files, real locks and real processes.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdarg>
#include <filesystem>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "base/error.h"
#include "checkpoint/directory/run_lock.h"
#include "checkpoint/format/record.h"
#include "tests/checkpoint/support/run.h"
#include "tests/support/files.h"

namespace {

enum class Lack { kNothing, kDirectFlag, kDirectTransfers, kLocks };
Lack lack = Lack::kNothing;
std::atomic<int> refusals = 0;

int Refuse(int error) {
  ++refusals;
  errno = error;
  return -1;
}

}  // namespace

// NOLINTBEGIN(*-reserved-identifier): the linker's --wrap chooses these names.
extern "C" int __real_fcntl(int fd, int command, ...);
extern "C" ssize_t __real_pwrite(int fd, const void* data, size_t size, off_t offset);

extern "C" int __wrap_fcntl(int fd, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  const auto argument = va_arg(arguments, intptr_t);
  va_end(arguments);
  if (lack == Lack::kLocks && (command == F_SETLK || command == F_GETLK)) return Refuse(ENOLCK);
  if (lack == Lack::kDirectFlag && command == F_SETFL && (argument & O_DIRECT) != 0) {
    return Refuse(EINVAL);
  }
  return __real_fcntl(fd, command, argument);
}

extern "C" ssize_t __wrap_pwrite(int fd, const void* data, size_t size, off_t offset) {
  const bool direct = (__real_fcntl(fd, F_GETFL) & O_DIRECT) != 0;
  return lack == Lack::kDirectTransfers && direct ? Refuse(EINVAL)
                                                  : __real_pwrite(fd, data, size, offset);
}
// NOLINTEND(*-reserved-identifier)

namespace relight::test {
namespace {

// A child that runs `body`, and is killed when this goes.
class Forked {
 public:
  explicit Forked(const std::function<void()>& body) : pid_(fork()) {
    if (pid_ < 0) throw std::runtime_error("cannot fork");
    if (pid_ > 0) return;
    alarm(300);
    try {
      body();
    } catch (const std::exception&) {
      _exit(1);
    }
    _exit(0);
  }
  ~Forked() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

class RealDisk : public ::testing::Test {
 protected:
  ~RealDisk() override {
    lack = Lack::kNothing;
    refusals = 0;
  }

  // Several blocks, with entries that straddle them at odd offsets.
  static Sample LargeSample() {
    Sample sample;
    sample.Add("odd", pb::U8, {(20 << 20) + 4097});
    for (uint64_t i = 0; i < 300; ++i) sample.Add("small " + std::to_string(i), pb::F16, {i * 37});
    sample.Add("exact", pb::U8, {8 << 20});
    sample.Tie("tied", 0);
    return sample;
  }
  void ExpectLargeRoundTrip() {
    const Sample sample = LargeSample();
    RunDir run(fs_, dir_, scratch_ / "mirror");
    run.SaveAndPrune(sample);
    Must(run.Mirror().status);
    const Listing listing = Must(run.store.List(run.history));
    ASSERT_EQ(listing.candidates.size(), 2);
    for (const Candidate& candidate : listing.candidates) {
      Checkpoint checkpoint = Must(run.store.Open(candidate));
      EXPECT_TRUE(Must(ReadBytes(checkpoint.reader)) == sample.bytes);
    }
  }

  FileSystem& fs_ = RealFileSystem();
  ScratchDir scratch_;
  std::string dir_ = scratch_ / "my runs/走る";
};

TEST_F(RealDisk, ALargeStateComesBackAlsoFromTheMirror) { ExpectLargeRoundTrip(); }

TEST_F(RealDisk, WorksWithoutDirectIo) {
  lack = Lack::kDirectFlag;
  ExpectLargeRoundTrip();
  EXPECT_GT(refusals, 0);
}

TEST_F(RealDisk, WorksWhereDirectIoIsAcceptedAndThenRefused) {
  lack = Lack::kDirectTransfers;
  ExpectLargeRoundTrip();
  if (refusals == 0) GTEST_SKIP() << "the scratch folder has no O_DIRECT";
}

TEST_F(RealDisk, AWriteThatFailsMidwayLeavesNoPartialFile) {
  RunDir run(fs_, dir_);
  run.Advance(1);
  const Sample sample = LargeSample();
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit low{10 << 20, before.rlim_max};
  const auto handler = signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &low);
  const absl::Status status = Save(run.store, run.history, sample).status();
  setrlimit(RLIMIT_FSIZE, &before);
  signal(SIGXFSZ, handler);
  EXPECT_CONTAINS(status.message(), "File too large");
  EXPECT_EQ(ErrorKindOf(status), ErrorKind::kStorage);
  EXPECT_EQ(Must(fs_.List(dir_ + "/checkpoints")), std::vector<std::string>{"step-000000001"});
}

TEST_F(RealDisk, AReaderAlwaysFindsACheckpointBesideAWriterThatIsKilled) {
  std::mt19937_64 random(Seed());
  RunDir run(fs_, dir_);
  run.options.set_keep_last(1);
  run.Advance(1);
  for (int64_t round = 0, step = 1; round < 10; ++round) {
    {
      const Forked writer([&] {
        for (int64_t next = step + 1;; ++next) run.Advance(next);
      });
      ASSERT_TRUE(Eventually([&] { return run.LocalSteps().at(0) > step; }));
      for (uint64_t looks = random() % 100; looks > 0; --looks) ASSERT_GT(run.ResumedStep(), step);
    }
    const Resumed resumed = Must(run.Resume());
    EXPECT_EQ(resumed.passed_over, std::vector<std::string>());
    ASSERT_GT(resumed.id.value().step(), step);
    step = resumed.id->step();
  }
}

TEST_F(RealDisk, AnOpenCheckpointOutlivesItsRemoval) {
  RunDir run(fs_, dir_);
  run.Advance(1);
  Checkpoint open = Must(run.store.Open(Must(run.store.List(run.history)).candidates[0]));
  for (int step = 2; step <= 4; ++step) run.Advance(step);
  EXPECT_FALSE(Exists(open.reader.path()));
  EXPECT_OK(open.Verify());
}

TEST_F(RealDisk, ACopiedOrMovedRunDirectoryWorks) {
  lack = Lack::kLocks;  // So that the copied record is all there is to go by.
  const auto lock = Must(RunLock::Acquire(fs_, dir_));
  RunDir(fs_, dir_).Advance(1);
  std::filesystem::copy(dir_, scratch_ / "copy", std::filesystem::copy_options::recursive);
  std::filesystem::rename(scratch_ / "copy", scratch_ / "moved");
  EXPECT_OK(RunLock::Acquire(fs_, scratch_ / "moved"));
  RunDir moved(fs_, scratch_ / "moved/");
  EXPECT_EQ(moved.ResumedStep(), 1);
  for (int step = 2; step <= 5; ++step) moved.Advance(step);
  EXPECT_EQ(RunDir(fs_, dir_).LocalSteps(), StepList{1});
}

TEST_F(RealDisk, PruningFollowsNoLink) {
  RunDir run(fs_, dir_);
  run.Advance(1);
  run.Advance(2);
  const std::string first = dir_ + "/checkpoints/step-000000001";
  std::filesystem::rename(first, scratch_ / "archive");
  std::filesystem::create_directory_symlink(scratch_ / "archive", first);
  std::filesystem::create_hard_link(dir_ + "/checkpoints/step-000000002/manifest.pb",
                                    scratch_ / "kept");
  for (int step = 3; step <= 5; ++step) run.Advance(step);
  EXPECT_EQ(run.LocalSteps(), (StepList{5, 4, 3, 1}));
  std::filesystem::create_hard_link(scratch_ / "kept", scratch_ / "again");
  EXPECT_OK(TruncateAndRemove(fs_, scratch_ / "again"));
  EXPECT_OK(ReadRecord<pb::Manifest>(fs_, scratch_ / "kept"));
}

TEST_F(RealDisk, CheckpointsBehindABrokenLinkAreNotTakenForNone) {
  RunDir run(fs_, dir_);
  std::filesystem::create_directory(scratch_ / "disk");
  std::filesystem::create_directory_symlink(scratch_ / "disk", dir_ + "/checkpoints");
  run.Advance(1);
  EXPECT_EQ(run.ResumedStep(), 1);
  std::filesystem::rename(scratch_ / "disk", scratch_ / "unmounted");
  EXPECT_CONTAINS(run.Resume().status().message(), "cannot list " + dir_ + "/checkpoints");
  EXPECT_FALSE(HasState(fs_, dir_, "").ok());
}

TEST_F(RealDisk, AHugeManifestOrAPipeInItsPlaceIsPassedOverAtOnce) {
  RunDir run(fs_, dir_);
  for (int step = 1; step <= 3; ++step) run.Advance(step);
  std::filesystem::resize_file(dir_ + "/checkpoints/step-000000003/manifest.pb", uint64_t{1} << 36);
  const std::string pipe = dir_ + "/checkpoints/step-000000002/manifest.pb";
  ASSERT_EQ(unlink(pipe.c_str()) + mkfifo(pipe.c_str(), 0600), 0);
  const Resumed resumed = Must(run.Resume());
  EXPECT_CONTAINS(resumed.passed_over.at(0), "68.7 GB, and the limit is");
  EXPECT_CONTAINS(resumed.passed_over.at(1), "not a regular file");
}

class Lock : public RealDisk, public ::testing::WithParamInterface<Lack> {
 protected:
  Lock() { lack = GetParam(); }
  absl::Status Try(const LockOptions& options = {}) {
    return RunLock::Acquire(fs_, dir_, options).status();
  }
};

INSTANTIATE_TEST_SUITE_P(, Lock, ::testing::Values(Lack::kNothing, Lack::kLocks),
                         [](const auto& info) {
                           return info.index == 0 ? "WithLocks" : "Without";
                         });

TEST_P(Lock, ASecondRunIsRefusedNamingTheFirstUntilThatIsKilled) {
  {
    const Forked first([&] {
      const auto lock = Must(RunLock::Acquire(fs_, dir_, {"python train.py"}));
      WriteFile(scratch_ / "locked", "");
      pause();
    });
    ASSERT_TRUE(Eventually([&] { return Exists(scratch_ / "locked"); }));
    EXPECT_EQ(ErrorKindOf(Try()), ErrorKind::kInUse);
    EXPECT_CONTAINS(Try().message(), "process " + std::to_string(first.pid()));
    EXPECT_CONTAINS(Try().message(), "python train.py");
    EXPECT_EQ(RunLock::Holder(fs_, dir_).value().pid(), first.pid());
    EXPECT_OK(Try({"another machine's part", 1}));
  }
  EXPECT_FALSE(RunLock::Holder(fs_, dir_));
  EXPECT_OK(Try());
  EXPECT_EQ(refusals > 0, GetParam() == Lack::kLocks);
}

TEST_P(Lock, HoldsWithinOneProcessAndIsNotKeptByAForkedChild) {
  auto lock = Must(RunLock::Acquire(fs_, dir_));
  EXPECT_EQ(lock->needs_refresh(), GetParam() == Lack::kLocks);
  EXPECT_FALSE(Try().ok());
  EXPECT_TRUE(RunLock::Holder(fs_, dir_));
  const Forked loader([&] {
    WriteFile(scratch_ / (Try().ok() ? "admitted" : "refused"), "");
    WriteFile(scratch_ / "tried", "");
    pause();
  });
  ASSERT_TRUE(Eventually([&] { return Exists(scratch_ / "tried"); }));
  EXPECT_TRUE(Exists(scratch_ / "refused"));
  lock.reset();
  EXPECT_OK(Try());
}

class OtherMachine : public RealDisk {
 protected:
  OtherMachine() { lack = Lack::kLocks; }
  void Beat(absl::Time time) {
    pb::LockHolder holder;
    holder.set_format_version(kFormatVersion);
    holder.set_host("node7");
    holder.set_pid_space("elsewhere");
    holder.set_heartbeat_unix_ms(absl::ToUnixMillis(time));
    Must(EnsureDirs(fs_, dir_));
    Must(ReplaceFile(fs_, dir_ + "/lock.pb", EncodeRecord(holder)));
  }
};

TEST_F(OtherMachine, ItsCrashDoesNotBlockWhateverItsClockSaid) {
  for (const absl::Duration skew : {absl::Hours(-1), absl::ZeroDuration(), absl::Hours(1)}) {
    Beat(absl::Now() + skew);
    EXPECT_OK(RunLock::Acquire(fs_, dir_, {"", 0, absl::Milliseconds(100)}));
  }
  lack = Lack::kNothing;
  Beat(absl::Now());
  EXPECT_OK(RunLock::Acquire(fs_, dir_, {"", 0, absl::Hours(1)}));
}

TEST_F(OtherMachine, ItsHeartbeatBlocks) {
  Beat(absl::Now());
  std::atomic<bool> done = false;
  std::thread heart([&] {
    for (; !done; absl::SleepFor(absl::Milliseconds(20))) Beat(absl::Now());
  });
  const auto lock = RunLock::Acquire(fs_, dir_, {"", 0, absl::Seconds(60)});
  done = true;
  heart.join();
  EXPECT_CONTAINS(lock.status().message(), "on node7");
}

TEST_F(OtherMachine, ItsTakeoverIsNoticedAndItsRecordLeftAlone) {
  auto lock = Must(RunLock::Acquire(fs_, dir_));
  EXPECT_OK(lock->Refresh());
  Beat(absl::Now());
  EXPECT_EQ(ErrorKindOf(lock->Refresh()), ErrorKind::kInUse);
  lock.reset();
  EXPECT_EQ(RunLock::Holder(fs_, dir_).value().host(), "node7");
}

}  // namespace
}  // namespace relight::test
