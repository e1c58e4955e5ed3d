// One rank of the benchmark's job: worker MEGABYTES DIR FAULTS TIMES. With "-" for DIR it does one
// step without Relight. It adds a line to the file TIMES when the job's first step is done, and
// when its last rank crashes.
#include <mpi.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "relight/relight.hpp"

namespace {

constexpr int64_t kStepsBetweenFaults = 8;

void Note(const char* file, const char* event, int64_t step) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  std::ofstream(file, std::ios::app)
      << event << ' ' << step << ' ' << std::fixed << now.count() << '\n';
}

void Step(std::vector<float>& weights, std::vector<float>& shard) {
  float change = shard[0] + 1;
  MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  for (float& weight : weights) weight += change;
  for (float& value : shard) value += 1;
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 64;
  relight::Options options;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &options.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &options.ranks);
  const int64_t count = std::stoll(argv[1]) * 1'000'000 / 2 / sizeof(float);
  std::vector<float> weights(count);
  std::vector<float> shard(count);

  if (std::string(argv[2]) == "-") {
    Step(weights, shard);
    if (options.rank == 0) Note(argv[4], "first", 0);
    return MPI_Finalize();
  }

  options.minimum = [](int64_t* values, size_t size) {
    MPI_Allreduce(MPI_IN_PLACE, values, size, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
  };
  relight::Run run(argv[2], options.Set("snapshot-every", 2));
  run.Track("weights", weights.data(), {count}, RELIGHT_REPLICATED);
  run.Track("shard", shard.data(), {count});
  const char* attempt = std::getenv("RELIGHT_ATTEMPT");
  const int64_t crash_at = std::stoll(attempt != nullptr ? attempt : "1") * kStepsBetweenFaults;
  bool first = true;
  for (const int64_t step : run.Steps(std::stoll(argv[3]) * kStepsBetweenFaults + 1)) {
    if (step == crash_at && options.rank == options.ranks - 1) {
      Note(argv[4], "fault", step);
      std::signal(SIGSEGV, SIG_DFL);  // Open MPI's handler would print a stack first.
      raise(SIGSEGV);
    }
    Step(weights, shard);
    if (std::exchange(first, false) && options.rank == 0) Note(argv[4], "first", step);
  }
  return MPI_Finalize();
}
