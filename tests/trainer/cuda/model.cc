#include "tests/trainer/cuda/model.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "tests/trainer/cuda/errors.h"

namespace relight::test {
namespace {

constexpr int64_t kWildRow = -(int64_t{1} << 40);

void UpdateOnHost(const Region& region, uint32_t seed) {
  for (int64_t i = 0; i < region.count; ++i) region.Update(i, seed);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-random-generator-seed): runs must repeat.
Model::Model(const Settings& settings, bool resumes)
    : settings_(settings), gpu_(!settings.Has("cpu")), step_us_(settings.Number("step_us", 2000)) {
  if (gpu_) {
    CALL(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    CALL(cudaStreamCreateWithFlags(&side_stream_, cudaStreamNonBlocking));
    CALL(cudaMalloc(reinterpret_cast<void**>(&batches_), 2 * sizeof(Batch)));
    CALL(cudaMalloc(reinterpret_cast<void**>(&table_), sizeof(float)));
  }
  const auto add = [&](const char* name, Memory memory, int64_t count, Writer writer) {
    const uint32_t seed = writer == Writer::kNobody && resumes ? 0 : count;
    tensors_[name] = {Allocate(memory, count, true, seed), writer};
  };
  add("weights", Memory::kDevice, settings.Number("weights", 100'003), Writer::kStream);
  add("host", Memory::kHost, 1009, Writer::kHost);
  if (settings.Has("managed")) add("managed", Memory::kManaged, 1021, Writer::kStream);
  if (settings.Has("pinned")) add("pinned", Memory::kPinned, 1031, Writer::kHost);
  if (settings.Has("frozen")) add("frozen", Memory::kDevice, 50'021, Writer::kNobody);
  if (settings.Has("moving")) add("moving", Memory::kDevice, 1033, Writer::kStream);
  if (settings.Has("two_streams")) add("side", Memory::kDevice, 20'011, Writer::kSideStream);
  if (settings.Has("tied")) tensors_["weights_tied"] = {weights(), Writer::kNobody};
  if (settings.Has("odd")) AddOddEntries();
}

Region Model::Allocate(Memory memory, int64_t count, bool floats, uint32_t seed) const {
  Region region{nullptr, count, floats};
  if (!gpu_ || memory == Memory::kHost) {
    region.data = new char[region.bytes()];
  } else if (memory == Memory::kDevice) {
    CALL(cudaMalloc(&region.data, region.bytes()));
  } else if (memory == Memory::kManaged) {
    CALL(cudaMallocManaged(&region.data, region.bytes(), cudaMemAttachGlobal));
  } else {
    CALL(cudaMallocHost(&region.data, region.bytes()));
  }
  std::vector<float> initial(count);
  UpdateOnHost({initial.data(), count, floats}, seed);
  Copy(region.data, initial.data(), region.bytes());
  return region;
}

void Model::Copy(void* to, const void* from, size_t bytes) const {
  if (!gpu_) {
    std::memcpy(to, from, bytes);
    return;
  }
  CALL(cudaDeviceSynchronize());
  CALL(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  CALL(cudaDeviceSynchronize());
}

void Model::AddOddEntries() {
  odd_arena_ = Allocate(Memory::kDevice, 1'400'000, false, 1);
  char* const base = static_cast<char*>(odd_arena_.data);
  const Region entries[] = {
      {base + 1, 1, false},          {base + 3, 7, false},        {base + 14, 129, false},
      {base + 152, 4097, false},     {base + 4256, 31, false},    {base + 4300, 0, false},
      {base + 4311, 1 << 20, false}, {base + 1'100'004, 3, true}, {base + 1'100'028, 70'001, true},
  };
  for (const Region& entry : entries) {
    const std::vector<float> finite(entry.count, 1);
    if (entry.floats) Copy(entry.data, finite.data(), entry.bytes());
    tensors_["odd" + std::to_string(entry.count)] = {entry, Writer::kStream};
  }
}

void Model::TrackTensor(Run& run, const std::string& name) {
  const Region& region = tensors_.at(name).region;
  run.Track(name, region.data, region.floats ? RELIGHT_F32 : RELIGHT_U8, {region.count},
            name == "frozen" ? RELIGHT_FROZEN : 0);
}

void Model::Track(Run& run) {
  if (gpu_ && settings_.Has("two_streams")) run.AddStream(side_stream_);
  for (const auto& [name, tensor] : tensors_) TrackTensor(run, name);
  run.Track("random", random_);
  run.Track("recent_seeds", recent_seeds_);
  if (!settings_.Has("moving")) return;
  const auto saved = run.Saved();
  if (!saved.empty()) Move(run, saved.at("moving").shape.at(0));
}

void Model::Move(Run& run, int64_t count) {
  Region& region = tensors_.at("moving").region;
  const Region old = std::exchange(region, Allocate(Memory::kDevice, count, true, count));
  Copy(region.data, old.data, std::min(region.bytes(), old.bytes()));
  TrackTensor(run, "moving");
  if (gpu_) CALL(cudaFree(old.data));
}

void Model::InScope(const char* name, const std::function<void()>& work) const {
  std::optional<Scope> scope;
  if (on_error == OnError::kCheck) scope.emplace(stream_, name);
  work();
}

void Model::QueueStep(Run& run) {
  InScope("forward", [&] { CALL(QueueDelay(stream_, 1)); });
  if (settings_.Has("before_update")) run.BeforeUpdate();
  InScope("update", [&] {
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.writer == Writer::kStream) CALL(QueueUpdate(stream_, tensor.region, batches_));
    }
    // The host gets ahead of the GPU here, and so is far past a fault before anyone can see it.
    CALL(QueueDelay(stream_, step_us_));
  });
  InScope("embedding", [&] { CALL(QueueScatter(stream_, table_, batches_)); });
  InScope("logging", [&] { CALL(QueueDelay(stream_, 1)); });
}

void Model::Capture(Run& run) {
  if (graph_ != nullptr) CALL(cudaGraphExecDestroy(graph_));
  // In this mode a careless call on any other thread ruins the capture. The sleep invites one.
  CALL(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
  QueueStep(run);
  std::this_thread::sleep_for(std::chrono::milliseconds(60));
  cudaGraph_t captured = nullptr;
  CALL(cudaStreamEndCapture(stream_, &captured));
  CALL(cudaGraphInstantiateWithFlags(&graph_, captured, 0));
  CALL(cudaGraphDestroy(captured));
}

void Model::Step(Run& run, int64_t step, bool bad_batch) {
  // It shrinks and grows, at times beyond the room that any earlier snapshot had.
  if (settings_.Has("moving") && step % 7 == 0) Move(run, 1000 + step * (step % 3) * 10'001);
  const Batch batch{static_cast<uint32_t>(random_()), bad_batch ? kWildRow : 0};
  if (recent_seeds_.size() == 47) recent_seeds_.clear();
  recent_seeds_.push_back(batch.seed);
  for (const auto& [name, tensor] : tensors_) {
    const bool on_host = gpu_ ? tensor.writer == Writer::kHost : tensor.writer != Writer::kNobody;
    if (on_host) UpdateOnHost(tensor.region, batch.seed);
  }
  if (!gpu_) return;

  CALL(QueueUpload(stream_, batch, batches_));
  if (settings_.Has("graph")) {
    if (graph_ == nullptr || step % 8 == 1) Capture(run);
    CALL(cudaGraphLaunch(graph_, stream_));
  } else {
    QueueStep(run);
  }
  if (settings_.Has("two_streams")) {
    // It lags in some steps and leads in others, and nothing here joins it.
    CALL(QueueUpload(side_stream_, batch, batches_ + 1));
    CALL(QueueDelay(side_stream_, step % 3 * step_us_));
    CALL(QueueUpdate(side_stream_, tensors_.at("side").region, batches_ + 1));
  }
}

void Model::Wait() const {
  if (gpu_) CALL(cudaStreamSynchronize(stream_));
}

uint64_t Model::Digest() const {
  uint64_t digest = std::minstd_rand(random_)();
  const auto add = [&](const void* data, size_t size) {
    std::string bytes(size, '\0');
    if (size > 0) Copy(bytes.data(), data, size);
    digest = digest * 31 + std::hash<std::string>()(bytes);
  };
  for (const auto& [name, tensor] : tensors_) add(tensor.region.data, tensor.region.bytes());
  add(odd_arena_.data, odd_arena_.bytes());
  add(recent_seeds_.data(), recent_seeds_.size() * sizeof(uint32_t));
  return digest;
}

}  // namespace relight::test
