// What the public headers do with no GPU.
#include "relight/cuda.hpp"
#include "tests/support/child.h"
#include "tests/support/testing.h"

// After cuda.hpp, which must not need them. A small toolkit has none of them.
#if __has_include(<cufft.h>) && __has_include(<curand.h>) && __has_include(<cusolverDn.h>)
#include <cufft.h>
#include <curand.h>
#include <cusolverDn.h>
#include <cusparse.h>
#define HAS_MATH_LIBRARIES 1
#endif

namespace relight::test {
namespace {

static_assert(std::is_nothrow_move_constructible_v<Stream>);
static_assert(!std::is_copy_constructible_v<Stream>);

template <typename Status>
void ExpectOrdinaryError(Status failure, relight_api api, const char* name) {
  RELIGHT_CHECK(Status{});
  const std::string site = "headers_test.cc:" + std::to_string(__LINE__ + 2);
  try {
    RELIGHT_CHECK(std::max<Status>(failure, failure));
    ADD_FAILURE() << name << " passed the check";
  } catch (const CudaError& error) {
    EXPECT_EQ(error.api(), api);
    EXPECT_EQ(error.status(), static_cast<int>(failure));
    EXPECT_CONTAINS(error.what(), name);
    EXPECT_CONTAINS(error.what(), "std::max<Status>(failure, failure)");
    EXPECT_CONTAINS(error.what(), site);
  }
}

TEST(Check, HarmlessFailureOfEachApiIsThrownWithItsCallAndLine) {
  ExpectOrdinaryError(cudaErrorMemoryAllocation, RELIGHT_API_CUDA_RUNTIME, "out of memory");
  // Only a driver could give this one a name.
  ExpectOrdinaryError(CUDA_ERROR_INVALID_VALUE, RELIGHT_API_CUDA_DRIVER, "");
  ExpectOrdinaryError(CUBLAS_STATUS_INVALID_VALUE, RELIGHT_API_CUBLAS,
                      "CUBLAS_STATUS_INVALID_VALUE");
  ExpectOrdinaryError(CUDNN_STATUS_BAD_PARAM, RELIGHT_API_CUDNN, "CUDNN_STATUS_BAD_PARAM");
#ifdef RELIGHT_HAS_NCCL
  ExpectOrdinaryError(ncclInvalidArgument, RELIGHT_API_NCCL, "invalid argument");
  RELIGHT_CHECK(ncclInProgress);
#endif
}

TEST(Check, NamesTheStatusesOfTheMathLibraries) {
#ifdef HAS_MATH_LIBRARIES
#define EXPECT_NAMED(api, status) ExpectOrdinaryError(status, RELIGHT_API_##api, ": " #status " in")
  EXPECT_NAMED(CURAND, CURAND_STATUS_DOUBLE_PRECISION_REQUIRED);
  EXPECT_NAMED(CURAND, CURAND_STATUS_ARCH_MISMATCH);
  EXPECT_NAMED(CURAND, CURAND_STATUS_INTERNAL_ERROR);
  EXPECT_NAMED(CUFFT, CUFFT_ALLOC_FAILED);
  EXPECT_NAMED(CUFFT, CUFFT_NOT_SUPPORTED);
  EXPECT_NAMED(CUSPARSE, CUSPARSE_STATUS_INSUFFICIENT_RESOURCES);
  EXPECT_NAMED(CUSOLVER, CUSOLVER_STATUS_INVALID_LICENSE);
  ExpectOrdinaryError(CUSOLVER_STATUS_IRS_OUT_OF_RANGE, RELIGHT_API_CUSOLVER,
                      "cuSOLVER error 22 in");
#else
  GTEST_SKIP() << "this toolkit lacks their headers";
#endif
}

TEST(Check, MakesItsCallOnce) {
  int calls = 0;
  const auto call = [&calls](cudaError_t status) { return ++calls, status; };
  RELIGHT_CHECK(call(cudaSuccess));
  EXPECT_THROW(RELIGHT_CHECK(call(cudaErrorInvalidValue)), CudaError);
  EXPECT_EQ(calls, 2);
}

TEST(Check, StickyErrorEndsTheProcessPastAnyCatch) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto swallow = [] {
    try {
      RELIGHT_CHECK(cudaErrorIllegalAddress);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  };
  EXPECT_EXIT(swallow(), testing::ExitedWithCode(70), "CUDA error 700.*headers_test.cc:");
}

TEST(Check, UncaughtErrorEndsTheProgramWithTheCallersLine) {
  const ScratchDir dir;
  const Outcome outcome =
      RunCommand({Built("tests/include/gpu_counter"), dir.path()}, {{"CUDA_VISIBLE_DEVICES", ""}});
  EXPECT_TRUE(outcome.exit_code == 1 || outcome.exit_code == 78) << outcome.exit_code;
  EXPECT_CONTAINS(outcome.err, "cudaStreamCreateWithFlags");
  EXPECT_CONTAINS(outcome.err, "gpu_counter.cu:");
  EXPECT_LACKS(outcome.err, "terminate called");
}

TEST(CAbi, TrainerInC99ResumesAfterACrash) {
  const ScratchDir dir;
  const Outcome outcome =
      RunCommand({Built("tests/include/counter"), dir.path()},
                 {{"RELIGHT_INJECT", "segv@50"}, {"RELIGHT_SNAPSHOT_EVERY", "1"}});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "sum 4950\n");
  EXPECT_CONTAINS(outcome.err, "SIGSEGV");
}

}  // namespace
}  // namespace relight::test
