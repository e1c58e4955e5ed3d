#pragma once

#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "relight/cuda.hpp"
#include "tests/trainer/cuda/kernels.h"
#include "tests/trainer/cuda/settings.h"

namespace relight::test {

// State of many kinds, and a step that changes all of it. Its memory lasts as long as the process.
//
// These settings add entries: managed, pinned, odd, tied, frozen, moving, two_streams.
// These leave the result as it is: cpu, graph, before_update, step_us=N.
class Model {
 public:
  // If `resumes`, what a restore must bring back starts out wrong.
  Model(const Settings& settings, bool resumes);

  cudaStream_t stream() const { return stream_; }
  const Region& weights() const { return tensors_.at("weights").region; }

  void Track(Run& run);
  // A bad batch makes a kernel write far out of bounds.
  void Step(Run& run, int64_t step, bool bad_batch);
  void SkipBatch() { random_.discard(1); }
  void Wait() const;

  // Owes nothing to Relight, and also covers the untracked bytes between the odd entries.
  uint64_t Digest() const;

 private:
  enum class Memory { kDevice, kManaged, kPinned, kHost };
  enum class Writer { kHost, kStream, kSideStream, kNobody };
  struct Tensor {
    Region region;
    Writer writer;
  };

  Region Allocate(Memory memory, int64_t count, bool floats, uint32_t seed) const;
  void Copy(void* to, const void* from, size_t bytes) const;
  void AddOddEntries();
  void TrackTensor(Run& run, const std::string& name);
  void Move(Run& run, int64_t count);
  void InScope(const char* name, const std::function<void()>& work) const;
  void QueueStep(Run& run);
  void Capture(Run& run);

  const Settings& settings_;
  const bool gpu_;
  const int64_t step_us_;
  cudaStream_t stream_ = nullptr;
  cudaStream_t side_stream_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
  Batch* batches_ = nullptr;  // One for each stream.
  float* table_ = nullptr;

  std::map<std::string, Tensor> tensors_;
  Region odd_arena_{};
  std::minstd_rand random_;
  std::vector<uint32_t> recent_seeds_;
};

}  // namespace relight::test
