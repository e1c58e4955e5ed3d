#include "recovery/stacks/place.h"

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace relight {
namespace {

constexpr char kInCollective[] = R"(Thread 0x02 (most recent call first):
  File "/usr/lib/python3.12/threading.py", line 359 in wait

Current thread 0x01 [python] (most recent call first):
  File "/env/site-packages/torch/distributed/distributed_c10d.py", line 2900 in all_reduce
  File "/env/site-packages/torch/distributed/c10d_logger.py", line 80 in wrapper
  File "/job/train.py", line 20 in step
  File "/job/train.py", line 40 in <module>
)";
constexpr char kLoading[] = R"(Current thread 0x01 (most recent call first):
  File "/job/data.py", line 7 in read
  File "/env/site-packages/torch/utils/data/dataloader.py", line 700 in __next__
  File "/job/train.py", line 38 in <module>
)";

std::vector<ProcessStacks> Ranks(const std::vector<const char*>& dumps) {
  std::vector<ProcessStacks> processes(dumps.size());
  for (size_t rank = 0; rank < dumps.size(); ++rank) {
    ReadPythonStacks(absl::StrCat("Rank ", rank, "\n", dumps[rank]), processes[rank]);
  }
  return processes;
}

TEST(Place, IsTheUsersInnermostLine) {
  EXPECT_EQ(PlaceOf(Ranks({kInCollective}), "/job").text,
            "train.py:20 in step, calling all_reduce");
  EXPECT_EQ(PlaceOf(Ranks({kLoading}), "/elsewhere").text, "/job/data.py:7 in read");
  EXPECT_EQ(PlaceOf(Ranks({"noise"}), "/job").text, "");
}

TEST(Place, NamesOtherThreadsOnlyIfTheMainOneWaitsForAThread) {
  const auto beside_idle = [](const std::string& innermost) {
    return PlaceOf(Ranks({absl::StrCat(R"(Thread 0x02 (most recent call first):
  File "/job/donn\xe9es/\u8bad.py", line 8 in beat

Thread 0x01 (most recent call first):
  File "/usr/lib/python3.12/)",
                                       innermost, R"(
  File "/job/train.py", line 9 in <module>
)")
                              .c_str()}),
                   "/job")
        .text;
  };
  EXPECT_EQ(beside_idle(R"(subprocess.py", line 5 in wait)"),
            "train.py:9 in <module>, calling wait");
  EXPECT_EQ(beside_idle(R"(threading.py", line 5 in join)"),
            "train.py:9 in <module>, calling join, with a thread at données/训.py:8 in beat");
}

TEST(Place, IsNotInTheLauncher) {
  auto processes = Ranks({R"(Thread 0x01 (most recent call first):
  File "/env/site-packages/torch/distributed/run.py", line 900 in main
  File "/env/bin/torchrun", line 5 in <module>
)",
                          kLoading});
  processes[0].rank.reset();
  EXPECT_EQ(PlaceOf(processes, "/job").text, "data.py:7 in read");
}

TEST(Place, NamesTheRankThatTheOthersWaitFor) {
  const auto two = Ranks({kInCollective, kLoading});
  EXPECT_EQ(PlaceOf(two, "/job").rank_apart, &two[1]);
  EXPECT_EQ(PlaceOf(Ranks({kInCollective, kLoading, kInCollective}), "/job").text,
            "data.py:7 in read (rank 1); train.py:20 in step, calling all_reduce (ranks 0, 2)");
}

TEST(Place, TellsRanksApartInsideAFrameworksLoop) {
  const auto in_loop = [](const std::string& innermost) {
    return absl::StrCat("Thread 0x01 (most recent call first):\n  File ", innermost, R"(
  File "/env/site-packages/transformers/trainer.py", line 2000 in train
  File "/job/train.py", line 9 in <module>
)");
  };
  const auto ranks =
      Ranks({in_loop(R"("/env/site-packages/torch/distributed/c.py", line 5 in barrier)").c_str(),
             in_loop(R"("/usr/lib/python3.12/ssl.py", line 8 in read)").c_str()});
  const Place place = PlaceOf(ranks, "/job");
  EXPECT_EQ(place.rank_apart, &ranks[1]);
  EXPECT_EQ(place.text,
            "train.py:9 in <module>, calling train, inside ssl.py:8 in read (rank 1); "
            "train.py:9 in <module>, calling train, inside c.py:5 in barrier (rank 0)");
}

TEST(Place, BlamesNoRankThatOnlyWaitsOrIsWithOthers) {
  EXPECT_EQ(PlaceOf(Ranks({kLoading, kInCollective, kLoading}), "/job").rank_apart, nullptr);
  EXPECT_EQ(PlaceOf(Ranks({kInCollective, kInCollective}), "/job").rank_apart, nullptr);
}

TEST(Place, OfRanksAtOneLineTheOneThatIsBehindIsApart) {
  auto ranks = Ranks({kInCollective, kInCollective});
  ranks[0].step = 8;
  ranks[1].step = 7;
  EXPECT_EQ(PlaceOf(ranks, "/job").rank_apart, &ranks[1]);
}

}  // namespace
}  // namespace relight
