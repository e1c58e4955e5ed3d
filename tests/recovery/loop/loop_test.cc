// The event loop and what waits beside it.
#include "absl/synchronization/notification.h"
#include "base/error.h"
#include "recovery/loop/file_thread.h"
#include "recovery/loop/steps.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

TEST(Loop, StepsRunInOrderUpToTheFirstThatFails) {
  EventLoop loop;
  EventLoop::Watch later;
  std::string ran;
  const Step waits = [&](const Done& done) {
    later = loop.When([] { return true; },
                      [&, done] {
                        ran += "first ";
                        done(absl::OkStatus());
                      });
  };
  const Step fails = [&](const Done& done) {
    ran += "second";
    done(MisuseError(""));
  };
  const absl::Status status =
      RunToEnd(loop, [&](const Done& done) { InOrder({waits, fails, waits}, done); });
  EXPECT_EQ(ErrorKindOf(status), ErrorKind::kMisuse);
  EXPECT_EQ(ran, "first second");
}

TEST(Loop, GoesOnWhileAFileJobStallsAndGivesUpWhatIsBehindIt) {
  EventLoop loop;
  FileThread files(loop, absl::InfiniteDuration());
  const auto stalled = std::make_shared<absl::Notification>();
  const auto mount_is_back = std::make_shared<absl::Notification>();
  const auto ran = std::make_shared<std::string>();
  files.Post([=] {
    stalled->Notify();
    mount_is_back->WaitForNotification();
  });
  stalled->WaitForNotification();
  files.Post([ran] { *ran += "posted"; });
  const auto stop =
      loop.After(absl::ZeroDuration(), [&] { files.set_stall_limit(absl::Milliseconds(1)); });
  const absl::Status given_up = files.Wait([ran] {
    *ran += " called";
    return absl::OkStatus();
  });
  EXPECT_EQ(ErrorKindOf(given_up), ErrorKind::kStorage);

  files.set_stall_limit(absl::InfiniteDuration());
  mount_is_back->Notify();
  EXPECT_EQ(Must(files.Wait([ran]() -> absl::StatusOr<std::string> { return *ran; })), "posted");
}

}  // namespace
}  // namespace relight::test
