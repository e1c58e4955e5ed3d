// A restart goes on in the first attempt's directory, and no other training does.
#include "tests/recovery/launch/fixture.h"

namespace relight::test {
namespace {

using Directory = LaunchTest;

const Environment kAThenB = {
    {"TRAINER_FIRST_DIR", "a"}, {"TRAINER_FIRST_STEPS", "10"}, {"TRAINER_DIR", "b"}};

void ExpectSecondRefused(const Outcome& outcome) {
  EXPECT_EXIT_CODE(outcome, 64);
  EXPECT_EQ(outcome.out, "10\n");
  EXPECT_CONTAINS(outcome.err, "/b. One command has one run");
}

TEST_F(Directory, OneNamedAfterTheTimeIsKept) {
  ExpectRestarted(Bash("./train", {{"TRAINER_DATED", "1"}}), "10\n", "run1");
  EXPECT_FALSE(Exists(folder_ / "run2"));
}

TEST_F(Directory, ASecondRunNeverGetsTheStateOfTheFirst) {
  ExpectSecondRefused(Bash("relight run --dir one -- ./train", kAThenB));
  ExpectSecondRefused(
      Bash("relight run --dir two -- sh -c 'TRAINER_DIR=a ./train && TRAINER_DIR=b ./train'"));
  ExpectSecondRefused(Bash("RELIGHT_DIR=three TRAINER_ALONE=1 ./train", kAThenB));
}

TEST_F(Directory, NorDoesOneThatARestartBeginsWith) {
  WriteProgram("folds", R"(#!/bin/sh
    [ -e a-is-done ] || { TRAINER_DIR=a ./train && touch a-is-done && kill -SEGV $$; }
    TRAINER_DIR=b ./train)");
  ExpectSecondRefused(Bash("unset RELIGHT_INJECT; relight run -- ./folds"));
}

}  // namespace
}  // namespace relight::test
