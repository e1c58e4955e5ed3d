// A restart goes on in the first attempt's directory, and no other training does.
#include "tests/recovery/launch/fixture.h"

namespace relight::test {
namespace {

using Directory = LaunchTest;

void ExpectSecondRefused(const Outcome& outcome) {
  EXPECT_EXIT_CODE(outcome, 64);
  EXPECT_EQ(outcome.out, "10\n");
  EXPECT_CONTAINS(outcome.err, "/b. One command has one run");
}

TEST_F(Directory, OneNamedAfterTheTimeIsKept) {
  ExpectRestarted(Bash("./train", {{"DIRS", "dated"}}), "10\n", "run1");
  EXPECT_FALSE(Exists(dir_ / "run2"));
}

TEST_F(Directory, ASecondRunNeverGetsTheStateOfTheFirst) {
  ExpectSecondRefused(Bash("relight run --dir one -- ./train", {{"DIRS", "a,b"}}));
  ExpectSecondRefused(Bash("relight run --dir two -- sh -c 'DIRS=a ./train && DIRS=b ./train'"));
  ExpectSecondRefused(Bash("RELIGHT_DIR=three ALONE=1 ./train", {{"DIRS", "a,b"}}));
}

TEST_F(Directory, NorDoesOneThatARestartBeginsWith) {
  WriteProgram("folds", R"(#!/bin/sh
    [ -e a-is-done ] || { DIRS=a ./train && touch a-is-done && kill -SEGV $$; }
    DIRS=b ./train)");
  ExpectSecondRefused(Bash("unset RELIGHT_INJECT; relight run -- ./folds"));
}

}  // namespace
}  // namespace relight::test
