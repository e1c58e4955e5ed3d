#include <mpi.h>

#include "tests/trainer/ranks/peers.h"

Place JoinPeers(const Flags&) {
  Place place;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &place.ranks);
  return place;
}

void LeastOfPeers(Packet& values) {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), values.size(), MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
}

void LeavePeers() { MPI_Finalize(); }
