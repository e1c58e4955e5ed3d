// The model for a real GPU: state of many kinds, and a step that changes all of it.
//
//   managed, pinned, odd, tied, frozen, moving, two_streams    more entries
//   cpu, graph, before_update, step_us=N, wait_every=N         leave the result as it is
//   reaction=ignore|spin|throw|exit    what it does about a CUDA error, in place of Relight's
//   checks gpu_fault=STEP,STEP                an illegal access there, the first time only
//   await_standby, damage              before that fault: waits for one; damages the newest
//   snapshot bad_batch=STEP                     an illegal access there, every time
//   healthy_errors=STEP                two calls that fail and leave the context alive
#include "tests/trainer/model.h"

#include <algorithm>
#include <optional>
#include <random>

#include "relight/cuda.hpp"
#include "tests/trainer/cuda/kernels.h"
#include "tests/trainer/faults.h"

#define CALL(...) (Has("reaction") ? WithoutRelight(__VA_ARGS__) : RELIGHT_CHECK(__VA_ARGS__))

namespace relight::test {
namespace {

constexpr int64_t kWildRow = -(int64_t{1} << 40);
constexpr uintptr_t kGpuPage = 2 << 20;

// It keeps the error's name to itself, so that Relight cannot just read it in the output.
void WithoutRelight(cudaError_t status) {
  if (status == cudaSuccess) return;
  if (Text("reaction") == "throw") throw std::runtime_error("a call failed");
  if (Text("reaction") != "exit") return;
  std::fputs("a call failed\n", stderr);
  std::exit(1);
}

bool Within15Seconds(const std::function<bool()>& condition) {
  for (int i = 0; i < 1500; ++i, usleep(10'000)) {
    if (condition()) return true;
  }
  return false;
}

void UpdateOnHost(const Region& region, uint32_t seed) {
  for (int64_t i = 0; i < region.count; ++i) region.Update(i, seed);
}

// CUDA reserves each GPU address in the process's own address space too.
std::vector<char*> GpuPages() {
  std::vector<char*> pages;
  for (const auto& [begin, end] : Mappings("")) {
    if (static_cast<uintptr_t>(end - begin) < kGpuPage) continue;
    const uintptr_t padding = -reinterpret_cast<uintptr_t>(begin) % kGpuPage;
    for (char* page = begin + padding; page < end; page += kGpuPage) {
      cudaPointerAttributes attributes{};
      cudaPointerGetAttributes(&attributes, page);
      if (attributes.type == cudaMemoryTypeDevice) pages.push_back(page);
    }
  }
  return pages;
}

// Plays a wild write: flips one bit in each copy of `live` in GPU memory, and counts them.
int DamageCopiesOf(const Region& live) {
  RELIGHT_CHECK(cudaDeviceSynchronize());
  std::string start(64, '\0');
  RELIGHT_CHECK(cudaMemcpy(start.data(), live.data, start.size(), cudaMemcpyDefault));
  int copies = 0;
  std::string bytes(kGpuPage, '\0');
  for (char* page : GpuPages()) {
    // This fails on a page of small allocations, which no snapshot is.
    if (cudaMemcpy(bytes.data(), page, kGpuPage, cudaMemcpyDefault) != cudaSuccess) continue;
    const size_t at = bytes.find(start);
    if (at == std::string::npos || page + at == live.data) continue;
    bytes[at] ^= 1;
    RELIGHT_CHECK(cudaMemcpy(page + at, &bytes[at], 1, cudaMemcpyDefault));
    ++copies;
  }
  cudaGetLastError();
  RELIGHT_CHECK(cudaDeviceSynchronize());
  return copies;
}

void MakeHealthyErrors(cudaStream_t stream) {
  try {
    void* memory = nullptr;
    RELIGHT_CHECK(cudaMalloc(&memory, size_t{1} << 42));
  } catch (const CudaError& error) {
    Print("the allocation gave " + std::to_string(error.status()) + ": " + error.what());
  }
  try {
    RELIGHT_CHECK(QueueDelay(stream, 1, /*threads=*/4096));
  } catch (const CudaError& error) {
    Print("the launch gave " + std::to_string(error.status()) + ": " + error.what());
  }
}

class CudaModel : public Model {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): runs must repeat.
  CudaModel() {
    Print("scatters_at kernels.cu:" + std::to_string(ScatterLine()));
    // What a restore must bring back starts out wrong.
    const bool resumes = Has("frozen") && WillResume(Text("dir", "run"));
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
    add("weights", Memory::kDevice, Number("weights", 100'003), Writer::kStream);
    add("host", Memory::kHost, 1009, Writer::kHost);
    if (Has("managed")) add("managed", Memory::kManaged, 1021, Writer::kStream);
    if (Has("pinned")) add("pinned", Memory::kPinned, 1031, Writer::kHost);
    if (Has("frozen")) add("frozen", Memory::kDevice, 50'021, Writer::kNobody);
    if (Has("moving")) add("moving", Memory::kDevice, 1033, Writer::kStream);
    if (Has("two_streams")) add("side", Memory::kDevice, 20'011, Writer::kSideStream);
    if (Has("tied")) tensors_["weights_tied"] = {weights(), Writer::kNobody};
    if (Has("odd")) AddOddEntries();
  }

  CUstream_st* stream() const override { return stream_; }
  void Stir(uint64_t value) override { random_.discard(value); }
  void Omit() override { Stir(1); }

  void Track(Run& run) override {
    run_ = &run;
    run.OnSkip([this](int64_t) { Omit(); });
    if (gpu_ && Has("two_streams")) run.AddStream(side_stream_);
    for (const auto& [name, tensor] : tensors_) TrackTensor(name);
    run.Track("random", random_);
    run.Track("recent_seeds", recent_seeds_);
    if (!Has("moving")) return;
    const auto saved = run.Saved();
    if (!saved.empty()) Move(saved.at("moving").shape.at(0));
  }

  void Step(int64_t step) override {
    if (At("healthy_errors", step)) MakeHealthyErrors(stream_);
    const bool fault = At("gpu_fault", step) && FirstTime("gpu_fault_" + std::to_string(step));
    if (fault && Has("await_standby")) {
      if (!Within15Seconds([] { return std::remove("standby") == 0; })) Print("no standby came");
      usleep(300'000);  // It has yet to tell the supervisor.
    }
    if (fault && Has("damage")) Print("damaged " + std::to_string(DamageCopiesOf(weights())));
    Update(step, fault || At("bad_batch", step));
    if (fault && Text("reaction") == "spin" &&
        !Within15Seconds([&] { return cudaStreamQuery(stream_) == cudaSuccess; })) {
      Print("lingered with a dead context");
    }
    if (step % Number("wait_every", 4) == 0) Wait();
  }

  void Wait() const override {
    if (gpu_) CALL(cudaStreamSynchronize(stream_));
  }

  // Owes nothing to Relight, and also covers the untracked bytes between the odd entries.
  std::string Digest() const override {
    uint64_t digest = std::minstd_rand(random_)();
    const auto add = [&](const void* data, size_t size) {
      std::string bytes(size, '\0');
      if (size > 0) Copy(bytes.data(), data, size);
      digest = digest * 31 + std::hash<std::string>()(bytes);
    };
    for (const auto& [name, tensor] : tensors_) add(tensor.region.data, tensor.region.bytes());
    add(odd_arena_.data, odd_arena_.bytes());
    add(recent_seeds_.data(), recent_seeds_.size() * sizeof(uint32_t));
    char hex[17];
    std::snprintf(hex, sizeof hex, "%lx", digest);
    return hex;
  }

 private:
  enum class Memory { kDevice, kManaged, kPinned, kHost };
  enum class Writer { kHost, kStream, kSideStream, kNobody };
  struct Tensor {
    Region region;
    Writer writer;
  };

  const Region& weights() const { return tensors_.at("weights").region; }

  Region Allocate(Memory memory, int64_t count, bool floats, uint32_t seed) const {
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

  void Copy(void* to, const void* from, size_t bytes) const {
    if (!gpu_) {
      std::memcpy(to, from, bytes);
      return;
    }
    CALL(cudaDeviceSynchronize());
    CALL(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
    CALL(cudaDeviceSynchronize());
  }

  void AddOddEntries() {
    odd_arena_ = Allocate(Memory::kDevice, 1'400'000, false, 1);
    char* const base = static_cast<char*>(odd_arena_.data);
    const Region entries[] = {
        {base + 1, 1, false},
        {base + 3, 7, false},
        {base + 14, 129, false},
        {base + 152, 4097, false},
        {base + 4256, 31, false},
        {base + 4300, 0, false},
        {base + 4311, 1 << 20, false},
        {base + 1'100'004, 3, true},
        {base + 1'100'028, 70'001, true},
    };
    for (const Region& entry : entries) {
      const std::vector<float> finite(entry.count, 1);
      if (entry.floats) Copy(entry.data, finite.data(), entry.bytes());
      tensors_["odd" + std::to_string(entry.count)] = {entry, Writer::kStream};
    }
  }

  void TrackTensor(const std::string& name) {
    const Region& region = tensors_.at(name).region;
    run_->Track(name, region.data, region.floats ? RELIGHT_F32 : RELIGHT_U8, {region.count},
                name == "frozen" ? RELIGHT_FROZEN : 0);
  }

  void Move(int64_t count) {
    Region& region = tensors_.at("moving").region;
    const Region old = std::exchange(region, Allocate(Memory::kDevice, count, true, count));
    Copy(region.data, old.data, std::min(region.bytes(), old.bytes()));
    TrackTensor("moving");
    if (gpu_) CALL(cudaFree(old.data));
  }

  void InScope(const char* name, const std::function<void()>& work) const {
    std::optional<Scope> scope;
    if (!Has("reaction")) scope.emplace(stream_, name);
    work();
  }

  void QueueStep() {
    InScope("forward", [&] { CALL(QueueDelay(stream_, 1)); });
    if (Has("before_update")) run_->BeforeUpdate();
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

  void Capture() {
    if (graph_ != nullptr) CALL(cudaGraphExecDestroy(graph_));
    // In this mode a careless call on any other thread ruins the capture. The sleep invites one.
    CALL(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    QueueStep();
    usleep(60'000);
    cudaGraph_t captured = nullptr;
    CALL(cudaStreamEndCapture(stream_, &captured));
    CALL(cudaGraphInstantiateWithFlags(&graph_, captured, 0));
    CALL(cudaGraphDestroy(captured));
  }

  // A bad batch makes a kernel write far out of bounds.
  void Update(int64_t step, bool bad_batch) {
    // It shrinks and grows, at times beyond the room that any earlier snapshot had.
    if (Has("moving") && step % 7 == 0) Move(1000 + step * (step % 3) * 10'001);
    const Batch batch{static_cast<uint32_t>(random_()), bad_batch ? kWildRow : 0};
    if (recent_seeds_.size() == 47) recent_seeds_.clear();
    recent_seeds_.push_back(batch.seed);
    for (const auto& [name, tensor] : tensors_) {
      const bool on_host = gpu_ ? tensor.writer == Writer::kHost : tensor.writer != Writer::kNobody;
      if (on_host) UpdateOnHost(tensor.region, batch.seed);
    }
    if (!gpu_) return;

    CALL(QueueUpload(stream_, batch, batches_));
    if (Has("graph")) {
      if (graph_ == nullptr || step % 8 == 1) Capture();
      CALL(cudaGraphLaunch(graph_, stream_));
    } else {
      QueueStep();
    }
    if (Has("two_streams")) {
      // It lags in some steps and leads in others, and nothing here joins it.
      CALL(QueueUpload(side_stream_, batch, batches_ + 1));
      CALL(QueueDelay(side_stream_, step % 3 * step_us_));
      CALL(QueueUpdate(side_stream_, tensors_.at("side").region, batches_ + 1));
    }
  }

  const bool gpu_ = !Has("cpu");
  const int64_t step_us_ = Number("step_us", 2000);
  Run* run_ = nullptr;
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

}  // namespace

std::unique_ptr<Model> NewModel() { return std::make_unique<CudaModel>(); }

}  // namespace relight::test
