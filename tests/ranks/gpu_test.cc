// Two NCCL ranks on one real GPU.
#include <cuda_runtime_api.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/ranks/job.h"

namespace relight::test {
namespace {

std::string ReadProc(const std::string& folder, const char* name) {
  std::string text;
  std::getline(std::ifstream(folder + "/" + name), text);
  return text;
}

// The folder in /proc of the job's rank 0, if it runs.
std::string FindRank0(const Training& job) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const std::string folder = entry.path();
    if (ReadProc(folder, "comm") == "train_nccl" &&
        Contains(ReadProc(folder, "cmdline"), job.dir()) &&
        Contains(ReadProc(folder, "environ"), "NCCL_HOSTID=rank0")) {
      return folder;
    }
  }
  return "";
}

int64_t UnixMs() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

TEST(Nccl, AnIllegalAccessInOneRankEndsTheOtherAndCostsNoBitAlone) {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) GTEST_SKIP() << "needs a GPU";
  if (FindMpirun().empty()) GTEST_SKIP() << "needs Open MPI";

  // Two ranks may share a GPU only if NCCL takes them for two hosts.
  const Program example = {{"sh", "-c", R"(NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec "$0" "$@")",
                            Built("examples/mpi/train_nccl"), "{}/run"},
                           {{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_IB_DISABLE", "1"}}};
  const Training job("--snapshot-every=10 201", UnderMpirun(example, 2));
  Child child = job.Start("--inject=illegal_address@125:1");
  std::string other;
  Eventually([&] { return child.Ended() || !(other = FindRank0(job)).empty(); });
  Eventually([&] { return other.empty() || !Exists(other); });
  const int64_t gone_ms = UnixMs();
  const Outcome outcome = child.Wait();
  if (Contains(outcome.err, "built without NCCL")) GTEST_SKIP() << "needs NCCL";

  ASSERT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_EQ(job.Faults(), Words{"context_fault@125:1"}) << outcome;
  ASSERT_EQ(job.Restores().size(), 1U) << outcome;
  EXPECT_CONTAINS(job.Restores()[0], "device@");
  ASSERT_NE(other, "") << "rank 0 was never seen";
  std::cout << "rank 0 was gone " << gone_ms - job.Last(pb::Event::kInjected).unix_ms()
            << " ms after rank 1 began its illegal access\nresumed from " << job.Restores()[0]
            << " in " << job.LastRestore().recovery_ms() << " ms\n";
}

}  // namespace
}  // namespace relight::test
