#include "recovery/classify/damaged_file.h"
#include "tests/recovery/classify/helpers.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

const std::string kHead = "Traceback (most recent call last):\n  File \"t.py\", line 8, in main\n";
const std::string kOom = kHead + "    step()\ntorch.OutOfMemoryError: CUDA out of memory.\n";
const std::string kKeyError = kHead + "    step()\nKeyError: 'mask'\n";
const std::string kSticky = "RuntimeError: CUDA error: an illegal memory access was encountered\n";
const std::string kLostPeer = "RuntimeError: Connection closed by peer [10.0.0.2]:4100\n";
const std::string kTimeout = "[Rank 1] Watchdog caught collective operation timeout\n";
const std::string kCudnn = "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR\n";

TEST(RootCause, TheCauseBeatsItsSymptomsInEitherOrder) {
  for (const std::string& symptom :
       {kCudnn, kLostPeer, kTimeout, kKeyError, std::string("Aborted\n")}) {
    EXPECT_EQ(KindOf(symptom + kSticky), "context_fault") << symptom;
    EXPECT_EQ(KindOf(kSticky + symptom), "context_fault") << symptom;
    EXPECT_EQ(KindOf(kOom + symptom), "device_oom") << symptom;
  }
}

TEST(RootCause, OneRanksOwnFailureBeatsWhatItsPeersSee) {
  EXPECT_EQ(KindOf(kLostPeer + kKeyError + kLostPeer), "user_error");
  EXPECT_EQ(KindOf(kKeyError + kTimeout), "user_error");
  EXPECT_EQ(KindOf(kLostPeer + "failed (exitcode: -9) local_rank: 2\n"), "killed");
  EXPECT_EQ(KindOf(kTimeout + "failed (exitcode: -6) local_rank: 2\n" + kKeyError),
            "communication");
}

TEST(RootCause, AnErrorInCleaningUpIsNotTheCause) {
  const std::string chained =
      "During handling of the above exception, another exception occurred:\n" + kHead +
      "ValueError: closed\n";
  EXPECT_EQ(Fed(kKeyError + chained).Explain().evidence, "KeyError: 'mask'");
  EXPECT_EQ(KindOf(kLostPeer + chained), "communication");
  EXPECT_EQ(KindOf(kKeyError + "Segmentation fault\n"), "user_error");
  EXPECT_EQ(KindOf(Steps(0, 2) + "Exception ignored in: <function __del__>\n" + kKeyError), "none");
}

TEST(RootCause, AnErrorThatTrainingWentOnAfterGivesWay) {
  EXPECT_EQ(KindOf(kOom + Steps(1, 3) + kKeyError), "user_error");
  EXPECT_EQ(KindOf(kKeyError + Steps(1, 3) + kTimeout), "communication");
  EXPECT_EQ(KindOf(kOom + "Retrying with batch size 8\n" + kKeyError), "user_error");
  EXPECT_EQ(KindOf(kOom + "Retrying with batch size 8\n" + Steps(1, 1)), "none");
  EXPECT_EQ(KindOf(kOom + Steps(1, 3) + "Training finished\n"), "none");
  EXPECT_EQ(KindOf(kOom + Steps(1, 1000)), "none");
  EXPECT_EQ(KindOf(kSticky + Steps(1, 50) + kOom), "device_oom");
}

TEST(RootCause, LateOutputDoesNotHideAFatalError) {
  EXPECT_EQ(KindOf(kOom + Steps(1, 100)), "device_oom");  // A buffer that was flushed at exit.
  EXPECT_EQ(KindOf(kOom + "Training finished\n"), "device_oom");  // The job script's next line.
  EXPECT_EQ(KindOf(kOom + "Consider reducing the batch size.\n" + kTimeout), "device_oom");
  EXPECT_EQ(KindOf(kSticky + Steps(1, 8) + kTimeout), "context_fault");  // The other ranks.
  EXPECT_EQ(KindOf(kSticky + "Retrying\n" + Steps(1, 10'000)), "context_fault");
}

TEST(RootCause, AWarningExplainsOnlyAVagueFailureSoonAfterIt) {
  const std::string warning =
      "W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libcudnn.so.8'\n";
  EXPECT_EQ(KindOf(warning + kCudnn), "environment");
  EXPECT_EQ(KindOf(warning + kKeyError), "user_error");
  EXPECT_EQ(KindOf(warning + Steps(1, 5) + kCudnn), "library_failure");
}

TEST(RootCause, SourceLinesAreNotErrors) {
  EXPECT_EQ(KindOf(kHead + "    check(ok, 'an illegal memory access')\nKeyError: 'mask'\n"),
            "user_error");
  EXPECT_EQ(KindOf(kHead + kSticky), "context_fault");
}

TEST(RootCause, TheFrameTellsSharedMemoryFromADisk) {
  const std::string full = "OSError: [Errno 28] No space left on device\n";
  EXPECT_EQ(KindOf(kHead + "    sl = _multiprocessing.SemLock(\n" + full), "host_oom");
  EXPECT_EQ(KindOf(kHead + "    out.write(data)\n" + full), "storage");
}

TEST(RootCause, AMessageMayBeWrappedAnywhere) {
  for (size_t cut = kSticky.find("CUDA") + 1; cut < kSticky.size(); ++cut) {
    EXPECT_EQ(KindOf(kSticky.substr(0, cut) + "\n" + kSticky.substr(cut)), "context_fault") << cut;
  }
}

TEST(RootCause, OnlyTheRestOfAWrappedWarningIsPassedOver) {
  const std::string warning = "train.py:12: UserWarning: a plan failed, and another one is\n";
  EXPECT_EQ(KindOf(warning + "tried in its place. The status that the library gave was th\n" +
                   "is: CUDNN_STATUS_NOT_SUPPORTED\n"),
            "none");
  EXPECT_EQ(KindOf(warning + " 90%|██████████████████  | 9/10 [00:01<00:00]\nKilled\n"), "killed");
}

TEST(RootCause, ListedSourceAndVariablesAreNotErrors) {
  for (const char* listing : {"     12     note = 'an illegal memory access'\n",
                              "│ ❱ 12 │   check(ok, 'CUDA out of memory')  │\n",
                              "│ │ last = 'Segmentation fault' │ │\n"}) {
    EXPECT_EQ(KindOf(absl::StrCat("Traceback (most recent call last)\n", listing, "KeyError: 1")),
              "user_error")
        << listing;
  }
  EXPECT_EQ(KindOf("╭─ Traceback (most recent call last) ─╮\n"
                   "│ │ RuntimeError: CUDA error: an illegal memory │ │\n"
                   "│ │ access was encountered                      │ │\n"),
            "context_fault");
}

TEST(RootCause, ANetworksErrorCountsWhereItEndedTheProgram) {
  const std::string gateway = kHead + "HTTPError: 502 Server Error: Bad Gateway for url: a\n";
  const std::string missing = kHead + "HTTPError: 404 Client Error: Not Found for url: a\n";
  const std::string then = "During handling of the above exception, another exception occurred:\n";
  EXPECT_EQ(KindOf(kKeyError + gateway), "storage");
  EXPECT_EQ(KindOf(kKeyError + then + gateway), "storage");
  EXPECT_EQ(KindOf(gateway + then + kKeyError), "storage");
  EXPECT_EQ(KindOf(gateway + kLostPeer +
                   "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n=====\n"),
            "storage");
  EXPECT_EQ(KindOf("  | ExceptionGroup: unhandled errors (1 sub-exception)\n"
                   "    | httpx.ConnectTimeout: timed out\n"),
            "storage");
  EXPECT_EQ(KindOf("curl: (18) transfer closed\n" + kHead + "tarfile.ReadError: truncated\n"),
            "storage");
  EXPECT_EQ(KindOf(gateway + kKeyError), "user_error");
  EXPECT_EQ(KindOf(gateway + then + missing), "user_error");
  EXPECT_EQ(KindOf(missing + then + kHead + "OSError: We couldn't connect to 'https://a'\n"),
            "user_error");
  EXPECT_EQ(KindOf(kKeyError + "Exception ignored in atexit callback\n" + gateway), "user_error");
}

TEST(RootCause, ABugInTheHandlerOfANetworksErrorIsTheCause) {
  const std::string then =
      "\nDuring handling of the above exception, another exception occurred:\n\n" + kHead;
  for (const char* network : {"HTTPError: 502 Server Error: Bad Gateway\n", "httpx.ReadTimeout\n",
                              "ConnectionResetError: [Errno 104] Connection reset by peer\n"}) {
    const std::string caught = absl::StrCat(kHead, network, then);
    const std::string wrapped = absl::StrCat(caught, "RuntimeError: no shard\n", then);
    for (const char* bug : {"NameError: name 'time' is not defined", "TypeError: not callable",
                            "AttributeError: 'Loader' object has no attribute 'retry'"}) {
      EXPECT_EQ(Fed(caught + bug).Explain().evidence, bug) << network;
      EXPECT_EQ(Fed(wrapped + bug).Explain().evidence, bug) << network;
      EXPECT_FALSE(Fed(caught + bug).ExplainFailure().passing) << network << bug;
      EXPECT_EQ(Fed(absl::StrCat(kKeyError, then, bug)).Explain().evidence, "KeyError: 'mask'");
    }
    EXPECT_TRUE(Fed(caught + "RuntimeError: no shard\n").Explain().passing) << network;
  }
}

TEST(RootCause, TheFrameTellsAPoolsTimeoutFromANetworks) {
  const auto raised_in = [](std::string_view frame) {
    return absl::StrCat(kHead, "  File \"/lib/", frame, "\n    raise error\nTimeoutError\n");
  };
  EXPECT_EQ(KindOf(raised_in("concurrent/futures/_base.py\", line 4, in result")), "user_error");
  EXPECT_EQ(KindOf(raised_in("asyncio/timeouts.py\", line 4, in __aexit__")), "storage");
}

TEST(RootCause, AConnectionToADeadChildIsNoNetworksError) {
  const std::string reset = "ConnectionResetError: [Errno 104] Connection reset by peer\n";
  const std::string pipe = kHead + "  File \"multiprocessing/connection.py\", line 3, in _recv\n";
  const std::string died = "RuntimeError: DataLoader worker (pid(s) 8) exited unexpectedly\n";
  EXPECT_EQ(KindOf(kKeyError + kHead + reset), "user_error");
  EXPECT_EQ(KindOf(pipe + reset + died), "crash");
  EXPECT_EQ(KindOf(pipe + "FileNotFoundError: [Errno 2] No such file\n" + died), "crash");
}

TEST(RootCause, AKnownFailureIsTheUsersIfNothingElseShows) {
  const std::string log = "ERROR: no such model\nbye\nnow\n";
  EXPECT_EQ(KindOf(log), "none");
  EXPECT_EQ(Fed(log).ExplainFailure().evidence, "ERROR: no such model");
  EXPECT_EQ(Fed("").ExplainFailure().kind, pb::USER_ERROR);
}

TEST(OwnMessages, AnUncaughtCudaErrorCountsAndANoteDoesNot) {
  const std::string note = "relight: no snapshot in GPU memory: CUDA_ERROR_OUT_OF_MEMORY.\n";
  EXPECT_EQ(KindOf(note), "none");
  EXPECT_EQ(KindOf(note + kKeyError), "user_error");
  EXPECT_EQ(KindOf("relight: CUDA error 2: cudaErrorMemoryAllocation (out of memory) in f()"),
            "device_oom");
  EXPECT_EQ(KindOf("relight: cuBLAS error 13: CUBLAS_STATUS_EXECUTION_FAILED in f()"),
            "library_failure");
  EXPECT_EQ(KindOf("relight: NCCL error 2: unhandled system error in f()"), "communication");
  EXPECT_EQ(KindOf("relight: CUDA error 1: cudaErrorInvalidValue (invalid argument) in f()"),
            "user_error");
}

TEST(OwnMessages, AVerdictOnABusyGpuKeepsItsAdvice) {
  EXPECT_EQ(Fed("relight: environment: CUDA error 46\n").Explain().advice,
            Fed("CUDA error 46\n").Explain().advice);
}

TEST(OwnMessages, ARefusalIsAFailure) {
  EXPECT_EQ(KindOf("relight: run has checkpoints, but none that verifies:\n"), "user_error");
  EXPECT_EQ(KindOf("relight: run has no checkpoint of step 25; it has 20\n"), "user_error");
  EXPECT_EQ(KindOf("relight: passed over step-9: it belongs to run 'a'\n"), "none");
  EXPECT_EQ(KindOf("relight: cannot run 'nope': No such file or directory\n"), "user_error");
  EXPECT_EQ(KindOf("relight: could not save the newest state: it is full\n"), "storage");
  EXPECT_EQ(KindOf("relight: a new wording\nrelight: failed with step 8 saved after 2 s\n"),
            "user_error");
}

TEST(DamagedFile, IsNotBlamedForMistakesInTheCode) {
  for (const char* error :
       {"RuntimeError: mat1 and mat2 shapes cannot be multiplied (8x3 and 4x2)",
        "RuntimeError: The size of tensor a (3) must match the size of tensor b (4)",
        "TypeError: Caught TypeError in DataLoader worker process 0.",
        "NameError: name 'checkpoint' is not defined", "SyntaxError: invalid syntax"}) {
    EXPECT_FALSE(MayComeFromDamagedFile(error)) << error;
  }
  for (const char* error : {"EOFError: Ran out of input",
                            "RuntimeError: PytorchStreamReader failed reading zip archive",
                            "ValueError: cannot reshape array of size 5 into shape (9,)",
                            "KeyError: 'model'", "it exited with code 1"}) {
    EXPECT_TRUE(MayComeFromDamagedFile(error)) << error;
  }
}

TEST(OwnMessages, ASupervisedRunIsExplainedByItsLastAttempt) {
  const std::string first = kSticky + "relight: context_fault at step 7: " + kSticky;
  const std::string restarted = first + "relight: restarting\n" + Steps(7, 1);
  EXPECT_EQ(KindOf(first), "context_fault");
  EXPECT_EQ(KindOf(restarted), "none");
  EXPECT_CONTAINS(Fed(restarted).Explain().evidence, "context_fault at step 7");
  EXPECT_EQ(KindOf(restarted + kKeyError), "user_error");
  EXPECT_EQ(KindOf(restarted + "relight: stopped by SIGTERM with step 9 saved.\n"), "killed");
  EXPECT_EQ(KindOf(restarted + "relight: non_finite at step 9 in 'loss': NaN\n"
                               "relight: giving up: 4 attempts in a row failed\n"
                               "relight: doctor: cudaErrorInsufficientDriver\n"),
            "non_finite");
}

TEST(Live, EachStreamHasItsOwnPartialLine) {
  LogClassifier classifier = Fed("CUDA error: an illegal mem");
  classifier.Feed(LogClassifier::kStdout, "saving\n");
  EXPECT_FALSE(classifier.SawStickyError());
  classifier.Feed(LogClassifier::kStderr, "ory access");
  EXPECT_TRUE(classifier.SawStickyError());
}

TEST(Live, AStickyErrorStandsUntilTrainingAdvances) {
  const std::string bar = " 4%|#   | 4/100 [00:01<00:20]\r";
  EXPECT_FALSE(Fed(kOom).SawStickyError());
  EXPECT_TRUE(Fed(kSticky + bar + bar).SawStickyError());
  EXPECT_FALSE(Fed(kSticky + bar + " 5%|#   | 5/100 [00:01<00:20]\r").SawStickyError());
  EXPECT_FALSE(Fed(kSticky + Steps(1, 1)).SawStickyError());
  EXPECT_TRUE(Fed(kSticky + Steps(1, 1) + kSticky).SawStickyError());
}

}  // namespace
}  // namespace relight::test
