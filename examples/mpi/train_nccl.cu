// Data-parallel linear regression with one GPU for each rank. NCCL moves the tensors, and MPI
// starts it. Every rank has all the weights, draws samples of its own, and keeps the momentum for
// one slice of the weights, as ZeRO does.
//
//   relight run -- mpirun -n 4 train_nccl runs/nccl 2000
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <random>

#include "relight/cuda.hpp"

#ifdef RELIGHT_HAS_NCCL

constexpr int kWidth = 840;  // Any number of ranks up to 8 divides it.
constexpr int kBatch = 16;   // On each rank.
constexpr float kLearningRate = 0.005F;

// An input in [-1, 1), made from the step's seed.
__device__ float Input(uint32_t seed, int sample, int i) {
  uint64_t bits = (uint64_t{seed} << 32) + sample * kWidth + i;
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15;
  return static_cast<float>(bits >> 40) / (1 << 23) - 1;
}

__global__ void Forward(const float* weights, uint32_t seed, float* errors) {
  float error = 0;
  for (int i = 0; i < kWidth; ++i)
    error += (weights[i] - (i % 7 - 3)) * Input(seed, threadIdx.x, i);
  errors[threadIdx.x] = error;
}

__global__ void Backward(const float* errors, uint32_t seed, int ranks, float* gradient) {
  float sum = 0;
  for (int i = 0; i < kBatch; ++i) sum += errors[i] * Input(seed, i, threadIdx.x);
  gradient[threadIdx.x] = sum / (kBatch * ranks);
}

__global__ void Update(const float* gradient, float* momentum, float* weights) {
  momentum[threadIdx.x] = 0.9F * momentum[threadIdx.x] + gradient[threadIdx.x];
  weights[threadIdx.x] -= kLearningRate * momentum[threadIdx.x];
}

float* Zeros(int count, cudaStream_t stream) {
  float* values = nullptr;
  RELIGHT_CHECK(cudaMalloc(&values, count * sizeof(float)));
  RELIGHT_CHECK(cudaMemsetAsync(values, 0, count * sizeof(float), stream));
  return values;
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int64_t steps = argc == 3 ? std::strtoll(argv[2], nullptr, 10) : 0;
  if (steps <= 0 || kWidth % ranks != 0) {
    if (rank == 0) std::fprintf(stderr, "usage: train_nccl DIR STEPS, on a divisor of 840 ranks\n");
    MPI_Finalize();
    return 64;
  }

  int gpus = 0;
  RELIGHT_CHECK(cudaGetDeviceCount(&gpus));
  RELIGHT_CHECK(cudaSetDevice(rank % gpus));
  const relight::Stream stream;
  ncclUniqueId id{};
  ncclComm_t nccl = nullptr;
  if (rank == 0) RELIGHT_CHECK(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  RELIGHT_CHECK(ncclCommInitRank(&nccl, ranks, id, rank));

  const int slice = kWidth / ranks;
  float* const weights = Zeros(kWidth, stream);
  float* const gradient = Zeros(kWidth, stream);
  float* const momentum = Zeros(slice, stream);
  float* const errors = Zeros(kBatch, stream);
  float* const own_weights = weights + rank * slice;
  float* const own_gradient = gradient + rank * slice;
  std::minstd_rand random(rank + 1);

  relight::Options options;
  options.rank = rank;
  options.ranks = ranks;
  // Over MPI, so that the ranks agree without waiting for their GPUs.
  options.minimum = [](int64_t* values, size_t count) {
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
  };
  relight::Run run(argv[1], stream, options);
  run.Track("weights", weights, {kWidth}, RELIGHT_REPLICATED);  // Written once.
  run.TrackShard("momentum", momentum, {{slice}, {int64_t{rank} * slice}, {kWidth}});
  run.Track("random", random);

  for (const int64_t step : run.Steps(steps)) {
    const uint32_t seed = random();
    stream.Launch(Forward, {1, kBatch}, weights, seed, errors);
    stream.Launch(Backward, {1, kWidth}, errors, seed, ranks, gradient);

    // Each rank gets the summed gradient of its slice, updates that slice, and hands it round.
    RELIGHT_CHECK(
        ncclReduceScatter(gradient, own_gradient, slice, ncclFloat, ncclSum, nccl, stream));
    stream.Launch(Update, {1, slice}, own_gradient, momentum, own_weights);
    RELIGHT_CHECK(ncclAllGather(own_weights, weights, slice, ncclFloat, nccl, stream));

    if (step % 100 != 0) continue;
    float seen[kBatch];
    RELIGHT_CHECK(cudaMemcpyAsync(seen, errors, sizeof seen, cudaMemcpyDeviceToHost, stream));
    stream.Synchronize();
    float loss = 0;
    for (const float error : seen) loss += error * error / kBatch;
    if (rank == 0) std::printf("step %ld loss %g\n", step, loss);
  }

  std::printf("rank %d digest %s\n", rank, run.Digest().c_str());
  RELIGHT_CHECK(ncclCommDestroy(nccl));
  MPI_Finalize();
}

#else

int main() {
  std::fprintf(stderr, "train_nccl was built without NCCL. Install it, and build again.\n");
  return 78;
}

#endif
