// What `relight check` and --diagnose do to the files around the command.
#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "absl/strings/str_cat.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

class UsersFiles : public SupervisorTest {
 protected:
  UsersFiles() {
    for (const char* name : {"log", "model", "out/a", "out/deep/b", "old/c"}) {
      WriteFile(home_ / name, std::string(name) + "\n");
    }
    std::filesystem::create_symlink("out/a", home_ / "link");
    std::filesystem::create_directory_symlink(home_ / "out/deep", home_ / "far");
    std::filesystem::create_hard_link(home_ / "model", home_ / "twin");
    before_ = State();
  }

  // The change time shows even a write that was undone.
  std::map<std::string, std::string> State() const {
    std::map<std::string, std::string> state;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(home_.path())) {
      struct stat info{};
      lstat(entry.path().c_str(), &info);
      state[entry.path()] = absl::StrCat(info.st_ctim.tv_sec, ".", info.st_ctim.tv_nsec, " ",
                                         S_ISREG(info.st_mode) ? ReadFile(entry.path()) : "");
    }
    return state;
  }
  Words Diagnose(const std::string& script) const {
    return Relight({"--diagnose"}, Shell("cd " + home_.path() + "; " + script));
  }

  ScratchDir home_;
  ScratchDir scratch_;
  const Environment environment_ = {{"TMPDIR", scratch_.path()}};
  std::map<std::string, std::string> before_;
};

TEST_F(UsersFiles, StayAsTheyWereWhileTheCommandSeesWhatItWouldWithoutRelight) {
  const std::string script = R"({ set -e
      echo more >>log; echo new >"$PWD/model.tmp"; mv model.tmp model; echo through >link
      chmod 600 twin; touch -d 2001-01-01 far/b; ln out/deep/b hard; echo too >>hard
      rmdir old 2>/dev/null || echo full; rm -r old; test ! -e old/c; mkdir -p old/x/y
      (cd old/x/y; echo up >../../../up; cat ../../../out/a; mkfifo pipe; echo p >pipe & cat pipe)
      cp -a out copy; mv out moved; ln -s moved out; truncate -s 2 copy/a; rm far
      printf '#!/bin/sh\necho ran' >new.sh; chmod +x new.sh; ./new.sh; echo shown >/dev/stdout
      stat -c %a twin; find . -printf '%p %y\n' | sort; grep -r . | sort; } | cat)";
  const Outcome kept = Execute(Diagnose(script), environment_);
  EXPECT_EXIT_CODE(kept, 0);
  EXPECT_EQ(State(), before_);
  EXPECT_TRUE(std::filesystem::is_empty(scratch_.path()));

  const Outcome plain = RunCommand(Shell(script), {}, home_.path());
  EXPECT_CONTAINS(plain.out, "up:up");
  EXPECT_EQ(kept.out, plain.out);
}

TEST_F(UsersFiles, StayAsTheyWereWhenRelightIsKilled) {
  Child child(Diagnose("rm model; : >log; echo written; sleep 600"), environment_, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("written"));
  child.SignalGroup(SIGKILL);
  child.Wait();
  EXPECT_EQ(State(), before_);
}

TEST_F(UsersFiles, ACheckGivesEachRunTheFilesAsTheyWere) {
  const Outcome outcome =
      RunCommand({Built("bin/relight"), "check", "--steps", "4", "--", "sh", "-c",
                  R"([ -e model ] || exit 9; : >log; "$0" steps=4 && rm model)",
                  Built("tests/trainer/trainer")},
                 environment_, home_.path());
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(State(), before_);
}

TEST_F(UsersFiles, NothingRunsWhereItsWritesCannotBeKeptAway) {
  // A process has one tracer at most.
  const std::string relight = Built("bin/relight");
  for (const char* inner : {" check", " run --diagnose"}) {
    const Outcome outcome =
        Execute(Diagnose(relight + inner + " -- echo ran; echo exit $?"), environment_);
    EXPECT_EQ(outcome.out, "exit 78\n") << outcome.err;
    EXPECT_CONTAINS(outcome.err, "could not be kept from your files: ptrace");
  }
}

}  // namespace
}  // namespace relight::test
