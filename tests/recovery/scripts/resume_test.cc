#include "recovery/scripts/resume.h"

#include <cstdlib>

#include "absl/time/clock.h"
#include "base/error.h"
#include "recovery/scripts/glob.h"
#include "recovery/scripts/script_run.h"
#include "recovery/scripts/will_not_resume.h"
#include "tests/recovery/scripts/fixture.h"

namespace relight::test {
namespace {

using Find = ScriptTest;
using Resume = ScriptTest;

class Attempt : public ScriptTest {
 protected:
  ScriptRun AfterSaving(const Strings& names) {
    pb::Options options;
    options.set_checkpoints("*.pt");
    ScriptRun script = ScriptRun::Create(options).value();
    script.BeginAttempt({"train"}, 1, /*older=*/false);
    for (const std::string& name : names) Save(name, ++minute_);
    EXPECT_TRUE(script.EndAttempt());
    return script;
  }

  int minute_ = 0;
};

TEST_F(Attempt, ANameThatHoldsTheTimeProvesNoProgress) {
  for (const char* format : {"%s.pt", "%Y%m%d-%H%M%S.pt", "%H:%M:%E6S.pt", "%F_%H-%M.pt"}) {
    const std::string name = absl::FormatTime(format, absl::Now(), absl::LocalTimeZone());
    EXPECT_TRUE(AfterSaving({name}).OnlyRewrote(absl::Seconds(5))) << name;
  }
  EXPECT_FALSE(AfterSaving({"step-1200.pt"}).OnlyRewrote(absl::Seconds(5)));
}

TEST_F(Attempt, OneSaveMayHaveSeveralFilesButNotTwoOfASeries) {
  EXPECT_TRUE(AfterSaving({"model-1.pt", "adam-1.pt"}).SavedOnlyAtItsEnd());
  EXPECT_FALSE(AfterSaving({"model-2.pt", "model-3.pt"}).SavedOnlyAtItsEnd());
}

TEST_F(Find, TimeDecidesAndThenTheNumber) {
  for (const char* name : {"s9.pt", "s100.pt", "s010.pt"}) Save(name, 1);
  Save("s2.pt", 2);
  EXPECT_EQ(Found("*.pt"), (Strings{"s2.pt", "s100.pt", "s010.pt", "s9.pt"}));
}

TEST_F(Find, LeavesOutEmptyHiddenAndTemporaryMatches) {
  Save("out/temp_0.5.pt", 1);
  Save("out/empty.pt", 2, "");
  for (const char* name :
       {".hidden", "b.pt.tmp", "tmp-checkpoint-5/model", "7.orbax-checkpoint-tmp-1/x"}) {
    Save(std::string("out/") + name, 3);
  }
  EXPECT_EQ(Found("out/*"), Strings{"out/temp_0.5.pt"});
  EXPECT_EQ(Found("out/*.tmp"), Strings{"out/b.pt.tmp"});
  EXPECT_EQ(Found(""), Strings{});
}

TEST_F(Find, LeavesOutRelightsFilesButNotTheScriptsBesideThem) {
  for (const char* name : {"lock.pb", "journal.jsonl", "logs/attempt-0001.log", "lineage/a-0.pb",
                           "before-restart/scripts/copy-000001/files/a.pt", "m/relight-mirror.txt",
                           "m/scripts/copy-000002/files/a.pt"}) {
    Save(std::string("out/") + name, 3);
  }
  Save("out/checkpoints/a.pt", 1);
  Save("elsewhere/lineage/a.pt", 0);
  EXPECT_EQ(Found("out/*"), Strings{"out/checkpoints"});
  EXPECT_EQ(Found("**/*.pt"), (Strings{"out/checkpoints/a.pt", "elsewhere/lineage/a.pt"}));
}

TEST_F(Find, TakesAFolderWhole) {
  Save("ck-1/model", 1);
  Save("ck-1/state/optimizer", 3);
  Save("ck-2/model", 2);
  EXPECT_EQ(Found("ck-*/"), (Strings{"ck-1", "ck-2"}));
  EXPECT_EQ(FindScriptCheckpoints("ck-*")[0].bytes, 14);
}

TEST_F(Find, UnderstandsBracesDepthHomeAndOddNames) {
  Save("a.pt", 1);
  Save("run[1]/v 2/b.ckpt", 2);
  std::filesystem::create_directory_symlink("..", "run[1]/loop");
  const std::string home = std::filesystem::current_path();
  setenv("HOME", home.c_str(), 1);
  const std::pair<std::string, Strings> cases[] = {
      {"**/*.{pt,ckpt}", {"run[1]/v 2/b.ckpt", "a.pt"}},
      {"run[1]/v*/?.ckpt", {"run[1]/v 2/b.ckpt"}},
      {"./[a-c].pt", {"./a.pt"}},
      {"~/*.pt", {home + "/a.pt"}},
  };
  for (const auto& [glob, paths] : cases) {
    EXPECT_EQ(Found(glob), paths);
    for (const std::string& path : paths) EXPECT_TRUE(GlobMatches(glob, path)) << path;
  }
  for (const char* path : {"../a.pt", "/a.pt", "x/../../a.pt", "a.py"}) {
    EXPECT_FALSE(GlobMatches("**/*.pt", path)) << path;
  }
}

TEST_F(Find, OnlyANewCheckpointIsProgress) {
  EXPECT_EQ(ScriptCheckpointSignature("*.pt"), 0);
  Save("1.pt", 1);
  const uint64_t first = ScriptCheckpointSignature("*.pt");
  Save("2.pt", 2);
  const uint64_t second = ScriptCheckpointSignature("*.pt");
  EXPECT_NE(first, second);
  std::filesystem::remove("1.pt");
  EXPECT_EQ(ScriptCheckpointSignature("*.pt"), second);
  Save("2.pt", 3);
  EXPECT_NE(ScriptCheckpointSignature("*.pt"), second);
}

TEST_F(Resume, AddsTheArgumentsWheneverACheckpointExists) {
  ScriptResumer resumer = Must(ScriptResumer::Create("*.pt", "--from={latest} --note 'a b' \"\""));
  EXPECT_EQ(resumer.Prepare({"train"}, 2).command, Strings{"train"});
  Save("it's $1.pt", 1);
  EXPECT_EQ(resumer.Prepare({"train"}, 1).command,
            (Strings{"train", "--from=it's $1.pt", "--note", "a b", ""}));
}

TEST_F(Resume, SplitsAsAShellWouldButExpandsNothing) {
  const std::string text = R"( --a='b c'd "e \" \$ \n" f\ g \
      h\
i $HOME `id` ~ * a;b \)";
  EXPECT_EQ(
      Must(ScriptResumer::Create("", text)).Prepare({}, 2).command,
      (Strings{"--a=b cd", R"(e " $ \n)", "f g", "hi", "$HOME", "`id`", "~", "*", "a;b", "\\"}));
}

TEST_F(Resume, WithoutAGlobAddsThemFromTheSecondAttempt) {
  ScriptResumer resumer = Must(ScriptResumer::Create("", "--resume"));
  EXPECT_EQ(resumer.Prepare({"train"}, 1).command, Strings{"train"});
  EXPECT_EQ(resumer.Prepare({"train"}, 2).command, (Strings{"train", "--resume"}));
  EXPECT_FALSE(resumer.FallBack());
}

TEST_F(Resume, FallsBackUntilTheBadCheckpointIsWrittenAgain) {
  Save("1.pt", 1);
  Save("2.pt", 2, "cut");
  ScriptResumer resumer = Must(ScriptResumer::Create("*.pt", "{latest}"));
  EXPECT_EQ(resumer.Prepare({}, 1).checkpoint, "2.pt");
  EXPECT_EQ(resumer.FallBack(), "1.pt");
  EXPECT_EQ(resumer.Prepare({}, 2).checkpoint, "1.pt");
  EXPECT_FALSE(resumer.FallBack());
  EXPECT_EQ(resumer.Prepare({}, 3).checkpoint, "1.pt");
  Save("2.pt", 3);
  EXPECT_EQ(resumer.Prepare({}, 4).checkpoint, "2.pt");
}

TEST_F(Resume, SeesWhenAShellDropsTheArguments) {
  Save("drops.sh", 1, "#!/usr/bin/env bash\nsource activate x\npython train.py\n");
  Save("passes.sh", 1, "#!/bin/sh\npython train.py \"${@}\"\n");
  Save("train.py", 1, "#!/usr/bin/env python\n");
  const std::vector<Strings> drop = {{"bash", "-euo", "pipefail", "-c", "python train.py | tee"},
                                     {"/bin/sh", "-c", "python train.py \"$@\""},
                                     {"conda", "run", "bash", "-lc", "python train.py", "sh"},
                                     {"bash", "drops.sh"},
                                     {"./drops.sh"}};
  for (const Strings& command : drop) EXPECT_NE(WhyArgumentsAreLost(command), "") << command.back();
  const std::vector<Strings> pass = {{"sh", "-c", "python train.py \"$@\"", "sh"},
                                     {"bash", "passes.sh"},
                                     {"./passes.sh"},
                                     {"./train.py", "--shell", "bash"},
                                     {"python", "train.py", "--after", "drops.sh"}};
  for (const Strings& command : pass) EXPECT_EQ(WhyArgumentsAreLost(command), "") << command.back();
}

TEST_F(Resume, RefusesArgumentsThatCannotWork) {
  EXPECT_EQ(ErrorKindOf(ScriptResumer::Create("", "{latest}").status()), ErrorKind::kMisuse);
  EXPECT_CONTAINS(ScriptResumer::Create("*.pt", "'open").status().message(), "never closed");
}

}  // namespace
}  // namespace relight::test
