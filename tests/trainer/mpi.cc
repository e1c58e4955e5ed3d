#include <mpi.h>

#include "tests/trainer/peers.h"

int relight::test::JoinPeers() {
  int rank = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

void relight::test::LeastOfPeers(Packet& values) {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), values.size(), MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
}

void relight::test::LeavePeers() { MPI_Finalize(); }
