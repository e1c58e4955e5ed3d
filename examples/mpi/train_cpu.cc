// Data-parallel linear regression over MPI. Every rank has all the weights, draws samples of its
// own, and keeps the momentum for one slice of the weights, as ZeRO does.
//
//   relight run -- mpirun -n 4 train_cpu runs/mpi 2000
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "relight/relight.hpp"

constexpr int kWidth = 840;  // Any number of ranks up to 8 divides it.
constexpr int kBatch = 16;   // On each rank.
constexpr float kLearningRate = 0.005F;

float TrueWeight(int i) { return static_cast<float>(i % 7 - 3); }

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int64_t steps = argc == 3 ? std::strtoll(argv[2], nullptr, 10) : 0;
  if (steps <= 0 || kWidth % ranks != 0) {
    if (rank == 0) std::fprintf(stderr, "usage: train_cpu DIR STEPS, on a divisor of 840 ranks\n");
    MPI_Finalize();
    return 64;
  }

  const int slice = kWidth / ranks;
  std::vector<float> weights(kWidth);
  std::vector<float> momentum(slice);
  std::minstd_rand random(rank + 1);

  relight::Options options;
  options.rank = rank;
  options.ranks = ranks;
  options.minimum = [](int64_t* values, size_t count) {
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
  };
  relight::Run run(argv[1], options);
  run.Track("weights", weights.data(), {kWidth}, RELIGHT_REPLICATED);  // Written once.
  run.TrackShard("momentum", momentum.data(), {{slice}, {int64_t{rank} * slice}, {kWidth}});
  run.Track("random", random);

  std::vector<float> input(kWidth);
  for (const int64_t step : run.Steps(steps)) {
    std::vector<float> gradient(kWidth);
    float loss = 0;
    for (int sample = 0; sample < kBatch; ++sample) {
      float error = 0;
      for (int i = 0; i < kWidth; ++i) {
        input[i] = std::uniform_real_distribution<float>(-1, 1)(random);
        error += (weights[i] - TrueWeight(i)) * input[i];
      }
      for (int i = 0; i < kWidth; ++i) gradient[i] += error * input[i] / (kBatch * ranks);
      loss += error * error / kBatch;
    }

    // Each rank gets the summed gradient of its slice, updates that slice, and hands it round.
    MPI_Reduce_scatter_block(MPI_IN_PLACE, gradient.data(), slice, MPI_FLOAT, MPI_SUM,
                             MPI_COMM_WORLD);
    for (int i = 0; i < slice; ++i) {
      momentum[i] = 0.9F * momentum[i] + gradient[i];
      weights[rank * slice + i] -= kLearningRate * momentum[i];
    }
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, weights.data(), slice, MPI_FLOAT, MPI_COMM_WORLD);
    if (rank == 0 && step % 100 == 0) std::printf("step %ld loss %g\n", step, loss);
  }

  std::printf("rank %d digest %s\n", rank, run.Digest().c_str());
  MPI_Finalize();
}
