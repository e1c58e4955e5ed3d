// A network file system that keeps the file lock of a machine that has gone silent.
#include <atomic>
#include <filesystem>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "checkpoint/directory/lock_holder.h"
#include "checkpoint/directory/run_lock.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "tests/checkpoint/support/run.h"
#include "tests/support/files.h"

namespace relight::test {
namespace {

// The real disk, by another name.
class Mounted final : public FileSystem {
 public:
  explicit Mounted(std::string type) : type_(std::move(type)) {}

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    return real_.Open(path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path,
                                                       uint64_t bytes) override {
    return real_.Create(path, bytes);
  }
  absl::StatusOr<FileInfo> Stat(const std::string& path) override { return real_.Stat(path); }
  absl::StatusOr<std::vector<std::string>> List(const std::string& dir) override {
    return real_.List(dir);
  }
  absl::Status MakeDir(const std::string& dir) override { return real_.MakeDir(dir); }
  absl::Status Rename(const std::string& from, const std::string& to) override {
    return real_.Rename(from, to);
  }
  absl::Status Remove(const std::string& path) override { return real_.Remove(path); }
  absl::Status SyncDir(const std::string& dir) override { return real_.SyncDir(dir); }
  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const std::string& path) override {
    return real_.TryLock(path);
  }
  absl::StatusOr<bool> IsLocked(const std::string& path) override { return real_.IsLocked(path); }
  std::string Resolve(const std::string& path) override { return real_.Resolve(path); }
  Mount MountOf(const std::string& /*path*/) override { return {"/", type_}; }

 private:
  FileSystem& real_ = RealFileSystem();
  std::string type_;
};

class Takeover : public ::testing::TestWithParam<const char*> {
 protected:
  // The file lock and the record of a machine named node7.
  void LeaveLocked(absl::Time heartbeat, bool keeps_heartbeat = true) {
    Must(EnsureDirs(fs_, dir_));
    if (kept_ == nullptr) kept_ = Must(fs_.TryLock(dir_ + "/lock"));
    lost_.set_format_version(kFormatVersion);
    lost_.set_host("node7");
    lost_.set_pid_space("elsewhere");
    lost_.set_keeps_heartbeat(keeps_heartbeat);
    lost_.set_heartbeat_unix_ms(absl::ToUnixMillis(heartbeat));
    Must(ReplaceFile(fs_, dir_ + "/lock.pb", EncodeRecord(lost_)));
  }

  absl::StatusOr<std::unique_ptr<RunLock>> Acquire(
      absl::Duration silence = absl::Milliseconds(90)) {
    return RunLock::Acquire(fs_, dir_, {"", 0, silence});
  }

  const ScratchDir scratch_;
  const std::string dir_ = scratch_ / "run";
  const absl::Time long_ago_ = absl::Now() - absl::Hours(1);
  Mounted fs_{GetParam()};
  std::unique_ptr<FileLock> kept_;
  pb::LockHolder lost_;
};

INSTANTIATE_TEST_SUITE_P(, Takeover, ::testing::Values("nfs4", "fuse"));

TEST_P(Takeover, ALockWithNoHeartbeatIsTakenForGood) {
  LeaveLocked(long_ago_);
  EXPECT_FALSE(RunLock::Holder(fs_, dir_));
  auto lock = Must(Acquire());
  EXPECT_TRUE(Exists(TakenPath(dir_, lost_)));
  EXPECT_TRUE(fs_.IsLocked(dir_ + "/lock").value());
  EXPECT_EQ(ErrorKindOf(Acquire().status()), ErrorKind::kInUse);
  lock.reset();
  EXPECT_OK(Acquire(absl::Hours(1)));  // The old file lock is still held, and is in nobody's way.
}

TEST_P(Takeover, NeitherAClockAheadNorATornRecordBlocks) {
  LeaveLocked(absl::Now() + absl::Hours(1));
  EXPECT_OK(Acquire());
  kept_.reset();
  LeaveLocked(long_ago_);
  WriteFile(dir_ + "/lock.pb", "");
  EXPECT_OK(Acquire());
}

TEST_P(Takeover, AHeartbeatBlocksEvenIfItsClockIsBehind) {
  LeaveLocked(long_ago_);
  std::atomic<bool> done = false;
  std::thread heart([&] {
    for (int beat = 1; !done; absl::SleepFor(absl::Milliseconds(20)))
      LeaveLocked(long_ago_ + absl::Seconds(beat++));
  });
  const auto lock = Acquire(absl::Minutes(1));
  done = true;
  heart.join();
  EXPECT_CONTAINS(lock.status().message(), "on node7");
  EXPECT_FALSE(Exists(TakenPath(dir_, lost_)));
}

TEST_P(Takeover, OfSeveralThatWaitTogetherOneWins) {
  LeaveLocked(long_ago_);
  std::vector<std::future<absl::StatusOr<std::unique_ptr<RunLock>>>> tries(4);
  for (auto& one : tries) one = std::async([&] { return Acquire(absl::Seconds(1)); });
  for (auto& one : tries) one.wait();
  int winners = 0;
  for (auto& one : tries) winners += one.get().ok() ? 1 : 0;
  EXPECT_EQ(winners, 1);
}

TEST_P(Takeover, ALateHeartbeatOfTheLoserDoesNotUnseatTheWinner) {
  LeaveLocked(long_ago_);
  const auto lock = Must(Acquire());
  LeaveLocked(absl::Now());
  EXPECT_OK(lock->Refresh());
  EXPECT_EQ(RunLock::Holder(fs_, dir_).value().pid(), getpid());
}

TEST_P(Takeover, AHolderThatWakesUpWritesNothingEvenAfterItsSuccessorHasGone) {
  auto lock = Must(Acquire());
  WriteFile(dir_ + "/file", "the successor's");
  std::filesystem::create_directory(TakenPath(dir_, RunLock::Holder(fs_, dir_).value()));
  std::filesystem::remove(dir_ + "/lock.pb");
  for (const absl::Status& write :
       {fs_.Create(dir_ + "/file", 0).status(), fs_.Remove(dir_ + "/file"),
        fs_.Rename(dir_ + "/file", dir_ + "/other"), fs_.MakeDir(dir_ + "/folder"),
        lock->Refresh()}) {
    EXPECT_EQ(ErrorKindOf(write), ErrorKind::kInUse);
  }
  EXPECT_EQ(ReadFile(dir_ + "/file"), "the successor's");
  lock.reset();
  EXPECT_OK(Must(Acquire())->Refresh());  // As a notebook does with its next cell.
}

TEST_P(Takeover, AHolderOnTheDisksOwnMachinePromisesNoHeartbeat) {
  Mounted local("ext4");
  const auto lock = Must(RunLock::Acquire(local, dir_));
  EXPECT_FALSE(RunLock::Holder(local, dir_).value().keeps_heartbeat());
}

TEST_P(Takeover, ALiveHolderKeepsItsLockUnderAnotherPath) {
  const auto lock = Must(Acquire());
  std::filesystem::rename(dir_, dir_ + "-moved");
  const auto second = RunLock::Acquire(fs_, dir_ + "-moved", {"", 0, absl::Milliseconds(90)});
  EXPECT_EQ(ErrorKindOf(second.status()), ErrorKind::kInUse);
}

TEST_P(Takeover, NoLockIsTakenWhereSilenceSaysNothing) {
  LeaveLocked(long_ago_);
  Mounted local("ext4");
  EXPECT_CONTAINS(RunLock::Acquire(local, dir_).status().message(), "on node7");
  LeaveLocked(long_ago_, /*keeps_heartbeat=*/false);
  Mounted shared("nfs4");
  EXPECT_CONTAINS(RunLock::Acquire(shared, dir_).status().message(), "on node7");
}

}  // namespace
}  // namespace relight::test
