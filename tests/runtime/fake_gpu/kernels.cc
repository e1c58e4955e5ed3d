#include <cstring>
#include <string_view>

#include "base/monotonic.h"
#include "checkpoint/snapshot/checksum.h"
#include "runtime/cuda/kernel_arguments.h"
#include "tests/runtime/fake_gpu/engine.h"

namespace relight::fake_gpu {
namespace {

template <typename T>
T Argument(void** arguments, int index) {
  return *static_cast<T*>(arguments[index]);
}

bool Reach(const void* start, size_t bytes) {
  return Engine::Get().Reach(reinterpret_cast<CUdeviceptr>(start), bytes);
}

void Copy(SpanTable table, uint64_t base, uint64_t* outdated) {
  if (table.control->halted == Control::kHalted) return;
  table.control->began_ns = MonotonicNanos();
  // The host polls this mark, and a GPU's aligned store is never seen torn.
  if (outdated != nullptr && Reach(outdated, 8)) __atomic_store_n(outdated, 0, __ATOMIC_RELAXED);
  for (uint32_t i = 0; i < table.count; ++i) {
    const Span& span = table.spans[i];
    const auto* from = reinterpret_cast<const void*>(span.from);
    auto* to = reinterpret_cast<void*>(span.copied != 0 ? base + span.to : 0);
    if (!Reach(from, span.bytes) || (to != nullptr && !Reach(to, span.bytes))) return;
    const Scan scan = CopyAndScan(from, to, span.bytes, span.mask);
    table.totals[i].sum += scan.sum;
    table.totals[i].non_finite |= scan.non_finite;
  }
}

void Check(SpanTable table, EntryRecord* records, Commit* commit, uint64_t ticket) {
  bool torn = false;
  for (uint32_t i = 0; i < table.count; ++i) {
    EntryRecord& record = records[table.spans[i].record];
    if (!Reach(&record, sizeof record)) return;
    record.changed = std::exchange(table.totals[i], {}).sum != record.scan.sum;
    torn |= record.changed != 0;
  }
  commit->checked_ns = MonotonicNanos();
  if (!torn && commit->ended_ns != 0 && commit->rejected != ticket) {
    __atomic_store_n(&commit->mark, ticket, __ATOMIC_RELEASE);
  }
  __atomic_store_n(&commit->checked, ticket, __ATOMIC_RELEASE);
}

void Publish(SpanTable table, EntryRecord* records, Commit* commit, uint64_t ticket,
             Closing closing) {
  if (closing == Closing::kCheck) return Check(table, records, commit, ticket);
  if (table.control->halted == Control::kHalted || !Reach(commit, sizeof *commit)) return;
  bool rejected = false;
  for (uint32_t i = 0; i < table.count; ++i) {
    EntryRecord& record = records[table.spans[i].record];
    if (!Reach(&record, sizeof record)) return;
    record.scan = std::exchange(table.totals[i], {});
    rejected |= record.scan.non_finite != 0 && table.spans[i].watched != 0;
  }
  commit->ended_ns = MonotonicNanos();
  commit->began_ns = table.count > 0 ? table.control->began_ns : commit->ended_ns;
  if (rejected) table.control->halted = Control::kHalted;
  if (!rejected && closing == Closing::kPublish) return;
  __atomic_store_n(rejected ? &commit->rejected : &commit->mark, ticket, __ATOMIC_RELEASE);
}

}  // namespace

std::function<void()> BindKernel(const char* name, void** arguments) {
  const std::string_view kernel = name;
  if (kernel == "RelightCopy") {
    return [table = Argument<SpanTable>(arguments, 0), base = Argument<uint64_t>(arguments, 1),
            outdated = Argument<uint64_t*>(arguments, 2)] { Copy(table, base, outdated); };
  }
  if (kernel == "RelightCommit") {
    return
        [table = Argument<SpanTable>(arguments, 0), records = Argument<EntryRecord*>(arguments, 1),
         commit = Argument<Commit*>(arguments, 2), ticket = Argument<uint64_t>(arguments, 3),
         closing = Argument<Closing>(arguments, 4)] {
          Publish(table, records, commit, ticket, closing);
        };
  }
  if (kernel == "RelightStamp") {
    return [time = Argument<uint64_t*>(arguments, 0)] {
      if (Reach(time, 8)) *time = MonotonicNanos();
    };
  }
  if (kernel == "RelightWrite") {
    return [word = Argument<uint64_t*>(arguments, 0), value = Argument<uint64_t>(arguments, 1)] {
      if (Reach(word, 8)) __atomic_store_n(word, value, __ATOMIC_RELEASE);
    };
  }
  CUresult error = CUDA_SUCCESS;
  if (kernel == "RelightInjectedWrite") {
    const bool aligned = Argument<uint64_t>(arguments, 0) % 4 == 0;
    error = aligned ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS;
  }
  if (kernel == "RelightInjectedInstruction") error = CUDA_ERROR_ILLEGAL_INSTRUCTION;
  if (kernel == "RelightInjectedAssert") error = CUDA_ERROR_ASSERT;
  return [error] { Engine::Get().Fault(error); };
}

}  // namespace relight::fake_gpu
