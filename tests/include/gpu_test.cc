// relight::Stream on a GPU, from a plain C++ compiler.
#include "relight/checkpoint.hpp"
#include "relight/cuda.hpp"
#include "tests/support/child.h"
#include "tests/support/testing.h"
#include "tests/trainer/cuda/kernels.h"

namespace relight::test {
namespace {

class StreamOnGpu : public testing::Test {
 protected:
  static constexpr int kCount = 4;

  void SetUp() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) GTEST_SKIP() << "no GPU: " << cudaGetErrorString(status);
    RELIGHT_CHECK(cudaMalloc(reinterpret_cast<void**>(&values_), kCount * sizeof(float)));
  }
  void TearDown() override { cudaFree(values_); }

  std::vector<float> Values(const Stream& stream) const {
    std::vector<float> values(kCount);
    RELIGHT_CHECK(cudaMemcpyAsync(values.data(), values_, kCount * sizeof(float),
                                  cudaMemcpyDeviceToHost, stream));
    stream.Synchronize();
    return values;
  }

  float* values_ = nullptr;
};

TEST_F(StreamOnGpu, LaunchConvertsArgumentsToTheKernelsParameters) {
  const Stream stream;
  stream.Launch(Fill(), {size_t{2}, 2}, values_, kCount, 7);
  stream.Launch(Fill(), {dim3(1), dim3(32), 64}, values_, short{1}, 0.5);
  EXPECT_EQ(Values(stream), (std::vector<float>{0.5, 7, 7, 7}));
}

TEST_F(StreamOnGpu, ACheckpointIsReadOverWhatWasQueuedBefore) {
  const ScratchDir dir;
  std::vector<float> saved = {1, 2, 3, 4};
  {
    relight::Run run(dir.path());
    run.Track("values", saved.data(), {kCount});
    for (const int64_t step : run.Steps(2)) saved[step] += 10;
  }
  const Stream stream;
  stream.Launch(Fill(), {1, kCount}, values_, kCount, 2);
  Checkpoint(dir.path()).Read("values", values_, kCount);
  EXPECT_EQ(Values(stream), saved);
}

TEST_F(StreamOnGpu, BadLaunchAndFailedAllocationLeaveItUsable) {
  const Stream stream;
  EXPECT_THROW(stream.Launch(Fill(), {1, 5000}, values_, kCount, 1), CudaError);
  void* petabyte = nullptr;
  EXPECT_THROW(RELIGHT_CHECK(cudaMalloc(&petabyte, size_t{1} << 50)), CudaError);
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  stream.Launch(Fill(), {1, kCount}, values_, kCount, 2);
  EXPECT_EQ(Values(stream), std::vector<float>(kCount, 2));
}

TEST_F(StreamOnGpu, HandlesAreBoundToItAndMoveWithIt) {
  Stream first;
  cublasHandle_t cublas = first.cublas();
  cudnnHandle_t cudnn = first.cudnn();
  Stream second = std::move(first);
  EXPECT_EQ(second.cublas(), cublas);
  EXPECT_EQ(second.cudnn(), cudnn);

  cudaStream_t of_cublas = nullptr, of_cudnn = nullptr;
  RELIGHT_CHECK(cublasGetStream(cublas, &of_cublas));
  RELIGHT_CHECK(cudnnGetStream(cudnn, &of_cudnn));
  EXPECT_NE(second.get(), nullptr);
  EXPECT_EQ(of_cublas, second.get());
  EXPECT_EQ(of_cudnn, second.get());
}

TEST_F(StreamOnGpu, BorrowedStreamOutlivesItsBorrower) {
  const Stream owner;
  Stream::Borrow(owner).Launch(Fill(), {1, kCount}, values_, kCount, 3);
  EXPECT_EQ(Values(owner), std::vector<float>(kCount, 3));
}

TEST_F(StreamOnGpu, ChecksAndScopesWorkInACapturedGraph) {
  Stream stream;
  cublasHandle_t cublas = stream.cublas();
  stream.Launch(Fill(), {1, kCount}, values_, kCount, 1);

  RELIGHT_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  {
    const Scope scope(stream, "double");
    const float two = 2;
    RELIGHT_CHECK(cublasSscal(cublas, kCount, &two, values_, 1));
    EXPECT_THROW(RELIGHT_CHECK(CUBLAS_STATUS_INVALID_VALUE), CudaError);  // This one probes.
    stream.Launch(Fill(), {1, 1}, values_, 1, 5);
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  RELIGHT_CHECK(cudaStreamEndCapture(stream, &graph));
  RELIGHT_CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  for (int i = 0; i < 3; ++i) RELIGHT_CHECK(cudaGraphLaunch(replay, stream));
  EXPECT_EQ(Values(stream), (std::vector<float>{5, 8, 8, 8}));
  RELIGHT_CHECK(cudaGraphExecDestroy(replay));
  RELIGHT_CHECK(cudaGraphDestroy(graph));
}

TEST_F(StreamOnGpu, TrainerFromNvccResumesAfterAnIllegalAccess) {
  const ScratchDir dir;
  const Outcome outcome =
      RunCommand({Built("tests/include/gpu_counter"), dir.path()},
                 {{"RELIGHT_INJECT", "illegal_address@50"}, {"RELIGHT_SNAPSHOT_EVERY", "1"}});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "sum 4950 of 100 terms\n");
  EXPECT_CONTAINS(outcome.err, "illegal memory access");
}

}  // namespace
}  // namespace relight::test
