#include <cuda_runtime_api.h>

#include "tests/support/training.h"

namespace relight::test {
namespace {

TEST(HungKernel, IsReportedWithItsScopeAndTheHostsStackAlone) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "needs a GPU";
  const Training training("--hang-timeout=3",
                          UnderRelight({{Built("tests/recovery/stacks/spinning")}}));
  const Outcome outcome = training.Run();
  EXPECT_EXIT_CODE(outcome, 0);
  ASSERT_EQ(training.Faults(), Words{"hang@5"});
  EXPECT_CONTAINS(outcome.err, "hang at step 5 in 'attention'");
  const pb::Fault fault = training.LastFault();
  EXPECT_CONTAINS(fault.place(), "spinning");
  EXPECT_CONTAINS(ReadFile(fault.stacks_file()), "libcuda.so");
}

}  // namespace
}  // namespace relight::test
