// The fused copy, checksum and finiteness scan, and the commit that follows it.
#include "runtime/cuda/kernel_arguments.h"

namespace relight {
namespace {

__device__ uint64_t Now() {
  uint64_t nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

// What __stcs does, which clang-tidy's CUDA headers lack.
__device__ void StoreStreaming(char* to, ulonglong2 pair) {
  asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(pair.x), "l"(pair.y)
               : "memory");
}

struct Sums {
  uint64_t sum = 0;
  uint64_t carries = 0;

  __device__ void Add(uint64_t word, uint64_t offset, uint64_t mask) {
    sum += WordTerm(word, (offset / 8 + 1) * kKeyStep);
    carries |= Carries(word, mask);
  }
};

// Moves up to 8 bytes in pieces of type Unit, and gives them as a word.
template <typename Unit>
__device__ uint64_t MoveWord(const char* from, char* to, uint32_t bytes) {
  uint64_t word = 0;
#pragma unroll
  for (uint32_t at = 0; at < 8; at += sizeof(Unit)) {
    if (at >= bytes) break;
    const Unit unit = *reinterpret_cast<const Unit*>(from + at);
    if (to != nullptr) *reinterpret_cast<Unit*>(to + at) = unit;
    word |= static_cast<uint64_t>(unit) << (8 * at);
  }
  return word;
}

// The part of one span that a block works on.
struct Tile {
  const char* from;
  char* to;  // Null to scan only.
  uint64_t offset;
  uint32_t bytes;
  uint64_t mask;

  template <typename Unit>
  __device__ void MoveWords(uint32_t begin, uint32_t end, Sums& sums) const {
    for (uint32_t at = begin + threadIdx.x * 8; at < end; at += kCopyThreads * 8) {
      sums.Add(MoveWord<Unit>(from + at, to == nullptr ? nullptr : to + at, min(8U, end - at)),
               offset + at, mask);
    }
  }

  // Gives how far it got. The streaming hints keep the trainer's data in the cache.
  __device__ uint32_t MoveVectors(Sums& sums) const {
    constexpr uint32_t kInFlight = 4;
    constexpr uint32_t kRow = kCopyThreads * sizeof(ulonglong2);
    const uint32_t end = bytes / (kInFlight * kRow) * (kInFlight * kRow);
    for (uint32_t at = threadIdx.x * sizeof(ulonglong2); at < end; at += kInFlight * kRow) {
      ulonglong2 pairs[kInFlight];
#pragma unroll
      for (uint32_t i = 0; i < kInFlight; ++i) {
        pairs[i] = __ldcs(reinterpret_cast<const ulonglong2*>(from + at + i * kRow));
      }
#pragma unroll
      for (uint32_t i = 0; i < kInFlight; ++i) {
        if (to != nullptr) StoreStreaming(to + at + i * kRow, pairs[i]);
        sums.Add(pairs[i].x, offset + at + i * kRow, mask);
        sums.Add(pairs[i].y, offset + at + i * kRow + 8, mask);
      }
    }
    return end;
  }

  __device__ Sums Move() const {
    Sums sums;
    const uint64_t addresses = reinterpret_cast<uint64_t>(from) | reinterpret_cast<uint64_t>(to);
    const uint32_t begin = addresses % 16 == 0 ? MoveVectors(sums) : 0;
    const uint32_t whole_words = bytes / 8 * 8;
    if (addresses % 8 == 0) {
      MoveWords<uint64_t>(begin, whole_words, sums);
    } else if (addresses % 4 == 0) {
      MoveWords<uint32_t>(begin, whole_words, sums);
    } else if (addresses % 2 == 0) {
      MoveWords<uint16_t>(begin, whole_words, sums);
    } else {
      MoveWords<uint8_t>(begin, whole_words, sums);
    }
    MoveWords<uint8_t>(whole_words, bytes, sums);
    return sums;
  }
};

__device__ uint32_t SpanOfTile(const SpanTable& table, uint32_t tile) {
  uint32_t low = 0;
  for (uint32_t high = table.count; high - low > 1;) {
    const uint32_t middle = (low + high) / 2;
    (__ldg(&table.spans[middle].first_tile) <= tile ? low : high) = middle;
  }
  return low;
}

__device__ void Check(const SpanTable& table, EntryRecord* records, Commit* commit,
                      uint64_t ticket) {
  bool torn = false;
  for (uint32_t i = threadIdx.x; i < table.count; i += kCommitThreads) {
    EntryRecord& record = records[table.spans[i].record];
    if (record.scan.sum != table.totals[i].sum) {
      record.changed = 1;
      torn = true;
    }
    table.totals[i] = {};
  }
  __threadfence_system();
  torn = __syncthreads_or(torn) != 0;
  if (threadIdx.x != 0) return;

  commit->checked_ns = Now();
  // With no end, the first half was halted.
  if (!torn && commit->ended_ns != 0 && commit->rejected != ticket) {
    *static_cast<volatile uint64_t*>(&commit->mark) = ticket;
  }
  __threadfence_system();
  *static_cast<volatile uint64_t*>(&commit->checked) = ticket;
}

}  // namespace

// A block for each tile. `outdated` is the mark of the snapshot that this one overwrites, or null.
extern "C" __global__ void __launch_bounds__(kCopyThreads)
    RelightCopy(SpanTable table, uint64_t base, uint64_t* outdated) {
  if (table.control->halted == Control::kHalted) return;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    table.control->began_ns = Now();
    if (outdated != nullptr) *outdated = 0;
  }

  const uint32_t index = SpanOfTile(table, blockIdx.x);
  const Span span = table.spans[index];
  const uint64_t offset = static_cast<uint64_t>(blockIdx.x - span.first_tile) * kTileBytes;
  const uint64_t rest = span.bytes - offset;
  const Tile tile = {reinterpret_cast<const char*>(span.from + offset),
                     span.copied != 0 ? reinterpret_cast<char*>(base + span.to + offset) : nullptr,
                     offset, rest < kTileBytes ? static_cast<uint32_t>(rest) : kTileBytes,
                     span.mask};
  const Sums sums = tile.Move();

  __shared__ unsigned long long warp_sums[kCopyThreads / 32];
  unsigned long long sum = sums.sum;
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  const int non_finite = __syncthreads_or(NonFinite(sums.carries, span.mask) != 0);
  if (threadIdx.x != 0) return;
  for (uint32_t warp = 1; warp < kCopyThreads / 32; ++warp) sum += warp_sums[warp];
  atomicAdd(reinterpret_cast<unsigned long long*>(&table.totals[index].sum), sum);
  if (non_finite != 0) table.totals[index].non_finite = 1;
}

// One block.
extern "C" __global__ void __launch_bounds__(kCommitThreads)
    RelightCommit(SpanTable table, EntryRecord* records, Commit* commit, uint64_t ticket,
                  Closing closing) {
  if (closing == Closing::kCheck) return Check(table, records, commit, ticket);
  if (table.control->halted == Control::kHalted) return;
  bool rejected = false;
  for (uint32_t i = threadIdx.x; i < table.count; i += kCommitThreads) {
    const Scan scan = table.totals[i];
    table.totals[i] = {};
    *reinterpret_cast<ulonglong2*>(&records[table.spans[i].record].scan) =
        make_ulonglong2(scan.sum, scan.non_finite);
    rejected |= scan.non_finite != 0 && table.spans[i].watched != 0;
  }
  rejected = __syncthreads_or(rejected) != 0;
  if (threadIdx.x != 0) return;

  const uint64_t now = Now();
  commit->began_ns = table.count > 0 ? table.control->began_ns : now;
  commit->ended_ns = now;
  if (rejected) table.control->halted = Control::kHalted;
  if (!rejected && closing == Closing::kPublish) return;
  __threadfence_system();
  *static_cast<volatile uint64_t*>(rejected ? &commit->rejected : &commit->mark) = ticket;
}

extern "C" __global__ void RelightStamp(uint64_t* time) { *time = Now(); }

extern "C" __global__ void RelightWrite(volatile uint64_t* word, uint64_t value) {
  __threadfence_system();
  *word = value;
}

}  // namespace relight
