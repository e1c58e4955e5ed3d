// Forks as many ranks as NEW_RANKS says, in the place of the example's main. Each prints what its
// generators draw after the first step: the one that it has seeded by its rank, and a common one.
#include <ATen/CPUGeneratorImpl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "relight/torch.hpp"

namespace new_ranks {

struct Table {
  pthread_barrier_t barrier;
  int64_t values[8][64];  // By rank.
};

void Train(int rank, int ranks, Table& table) {
  relight::Options options;
  options.rank = rank;
  options.ranks = ranks;
  options.minimum = [&](int64_t* values, size_t count) {
    std::copy_n(values, count, table.values[rank]);
    pthread_barrier_wait(&table.barrier);
    for (int other = 0; other < ranks; ++other) {
      for (size_t i = 0; i < count; ++i) values[i] = std::min(values[i], table.values[other][i]);
    }
    pthread_barrier_wait(&table.barrier);
  };
  at::Generator own = at::detail::createCPUGenerator(rank);
  at::Generator common = at::detail::createCPUGenerator(100);
  relight::Run run("run", options);
  relight::Track(run, "own", own);
  relight::Track(run, "common", common);
  const auto draw = [](at::Generator& from) { return from.get<at::CPUGeneratorImpl>()->random(); };
  for ([[maybe_unused]] const int64_t step : run.Steps(1)) draw(own), draw(common);
  std::printf("rank %d own %u common %u\n", rank, draw(own), draw(common));
}

bool ForkAllAndExit(int ranks) {
  void* memory =
      mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Table& table = *static_cast<Table*>(memory);
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&table.barrier, &shared, ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    if (fork() != 0) continue;
    Train(rank, ranks, table);
    std::exit(0);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) std::exit(1);
  }
  std::exit(0);
}

[[maybe_unused]] const bool kForked =
    std::getenv("NEW_RANKS") != nullptr && ForkAllAndExit(std::stoi(std::getenv("NEW_RANKS")));

}  // namespace new_ranks
