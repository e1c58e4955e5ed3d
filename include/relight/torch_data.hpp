// Resumes a LibTorch data loader at its batch, in the order that it had. Header-only.
//
//   auto loader = torch::data::make_data_loader(dataset, 64);
//   relight::TrackedLoader batches(run, "loader", *loader);
//   for (int64_t epoch : run.Epochs(10)) {
//     for (auto& batch : batches) TrainStep(batch);
//   }
#ifndef RELIGHT_TORCH_DATA_HPP_
#define RELIGHT_TORCH_DATA_HPP_

#include <torch/data/dataloader.h>
#include <torch/data/samplers.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "relight/torch.hpp"

namespace relight {
namespace internal {

// The order of these follows from the default generator alone. A loader hides its sampler, so no
// other state of one could be saved.
template <typename Loader>
inline constexpr bool kHasKnownOrder = false;
template <typename Dataset, typename Sampler>
inline constexpr bool kHasKnownOrder<torch::data::StatelessDataLoader<Dataset, Sampler>> =
    std::is_same_v<Sampler, torch::data::samplers::RandomSampler> ||
    std::is_same_v<Sampler, torch::data::samplers::SequentialSampler> ||
    std::is_same_v<Sampler, torch::data::samplers::DistributedRandomSampler> ||
    std::is_same_v<Sampler, torch::data::samplers::DistributedSequentialSampler>;

// Unlike begin(), these can start over in mid-pass, and pass over a batch without reading it.
template <typename Base>
struct LoaderAccess : Base {
  static void Reset(Base& loader) { (loader.*&LoaderAccess::reset)(); }
  static void Discard(Base& loader) { (loader.*&LoaderAccess::get_batch_request)(); }
  static auto Read(Base& loader) { return (loader.*&LoaderAccess::next)(); }
};

}  // namespace internal

// Gives the batches of a plain loop over the loader, each as a step. Make it before the loop. It
// tracks LibTorch's CPU generator too. The loader is borrowed.
template <typename Loader>
class TrackedLoader {
  static_assert(internal::kHasKnownOrder<Loader>,
                "the place of a stateful dataset or of a custom sampler cannot be known. Track it "
                "with a save and a load function, and loop over run.Batches");

 public:
  using Batch = typename Loader::BatchType;

  // It must be looped over where it is made, as by a range-for.
  class Iterator {
   public:
    explicit Iterator(TrackedLoader& owner)
        : owner_(owner),
          loop_(owner.run_.BatchesWhile([&owner](int64_t index) { return owner.Fetch(index); })),
          at_(loop_.begin()) {}
    Batch& operator*() const { return *owner_.batch_; }
    void operator++() { ++at_; }
    bool operator!=(internal::Loop::End end) const { return at_ != end; }

   private:
    TrackedLoader& owner_;
    internal::Loop loop_;
    internal::Loop::Iterator at_;
  };

  TrackedLoader(Run& run, const std::string& name, Loader& loader)
      : run_(run), name_(name), loader_(loader) {
    if (loader.options().workers > 1 && !loader.options().enforce_ordering) {
      internal::CannotTrack(name, "without enforce_ordering, its batches have no order to resume");
    }
    TrackGenerators(run);
    run.Track(name, [this] { return Save(); }, [this](std::string_view bytes) { Load(bytes); });
  }
  TrackedLoader(const TrackedLoader&) = delete;
  TrackedLoader& operator=(const TrackedLoader&) = delete;

  // One pass, within an epoch of Run::Epochs.
  Iterator begin() { return Iterator(*this); }
  internal::Loop::End end() const { return {}; }

  // Within a step of Run::Steps: the next batch. After a pass's last, another pass begins.
  Batch& Next() {
    if (!Fetch(place_.taken) && !Fetch(0)) throw Error(64, "'" + name_ + "' has no batches");
    return *batch_;
  }

 private:
  using Access = internal::LoaderAccess<typename Loader::super>;

  struct Place {
    int64_t taken = 0;
    std::string began;  // The generator, before the pass was shuffled. Empty between passes.
  };

  bool Fetch(int64_t index) {
    const bool begins = index == 0 || place_.began.empty();
    if (begins) place_.began = internal::StateOf(generator_);
    if (begins || live_.taken != index || live_.began != place_.began) Seek(index, begins);
    batch_ = Access::Read(loader_);
    place_.taken = index + 1;
    if (!batch_) place_ = {};
    live_ = place_;
    return batch_.has_value();
  }

  void Seek(int64_t index, bool begins) {
    const std::string now = internal::StateOf(generator_);
    internal::SetState(generator_, place_.began);
    Access::Reset(loader_);
    // The workers have been given the first few already.
    const int64_t queued = std::min<int64_t>(index, loader_.options().max_jobs);
    for (int64_t i = queued; i < index; ++i) Access::Discard(loader_);
    for (int64_t i = 0; i < queued; ++i) Access::Read(loader_);
    if (!begins) internal::SetState(generator_, now);  // The restored state is past the shuffle.
  }

  std::string Save() const {
    const int64_t numbers[] = {place_.taken, static_cast<int64_t>(loader_.options().batch_size)};
    return std::string(reinterpret_cast<const char*>(numbers), sizeof numbers) + place_.began;
  }

  void Load(std::string_view bytes) {
    int64_t numbers[2];
    if (bytes.size() < sizeof numbers) throw Error(65, "'" + name_ + "' was not saved by a loader");
    std::memcpy(numbers, bytes.data(), sizeof numbers);
    const auto [taken, batch_size] = numbers;
    if (taken > 0 && static_cast<size_t>(batch_size) != loader_.options().batch_size) {
      throw Error(65, "'" + name_ + "' was saved in mid-pass with batches of " +
                          std::to_string(batch_size) + ", but now has batches of " +
                          std::to_string(loader_.options().batch_size) + ". Use the original size");
    }
    place_ = {taken, std::string(bytes.substr(sizeof numbers))};
  }

  Run& run_;
  std::string name_;
  Loader& loader_;
  at::Generator generator_ = at::globalContext().defaultGenerator(at::kCPU);
  Place place_;  // Tracked.
  Place live_;   // Where the loader stands, which a restore does not change.
  std::optional<Batch> batch_;
};

}  // namespace relight

#endif  // RELIGHT_TORCH_DATA_HPP_
