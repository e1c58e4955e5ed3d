// Trains over a data loader with ReduceLROnPlateau, in the place of the example's main. LOADER_LOOP
// is "epochs" or "steps", and a PLAIN run has no Relight. Prints a hash of all that the steps saw.
#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/transforms/stack.h>
#include <torch/utils.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "relight/torch_data.hpp"

namespace data_loader {

constexpr int kEpochs = 6;
constexpr int kBatches = 8;  // The last is short.

struct Numbers : torch::data::datasets::Dataset<Numbers> {
  explicit Numbers(bool augments) : augments(augments) {}
  torch::data::Example<> get(size_t index) override {
    const at::Tensor number = at::full({1}, static_cast<int64_t>(index));
    return {augments ? number + at::randint(1000, {1}, at::kLong) : number, number};
  }
  std::optional<size_t> size() const override { return 3 * kBatches - 1; }
  bool augments;
};

bool TrainAndExit(const std::string& loop, int workers, bool plain) {
  torch::manual_seed(1);
  auto loader = torch::data::make_data_loader(
      Numbers(/*augments=*/workers == 0).map(torch::data::transforms::Stack<>()),
      torch::data::DataLoaderOptions(3).workers(workers));
  torch::optim::SGD optimizer(std::vector{at::zeros(1)}, 1 << 20);
  using Plateau = torch::optim::ReduceLROnPlateauScheduler;
  Plateau plateau(optimizer, Plateau::min, 0.5, /*patience=*/3, 1e-4, Plateau::rel, /*cooldown=*/2);
  uint64_t hash = 0;
  int done = 0;
  const auto train = [&](const torch::data::Example<>& batch) {
    for (int64_t i = 0; i < batch.data.size(0); ++i) hash = hash * 31 + batch.data[i].item<int>();
    plateau.step(at::rand({1}).item<float>());
    hash += static_cast<uint64_t>(optimizer.param_groups()[0].options().get_lr());
  };
  // LibTorch's own loop cannot be left early while it has workers.
  const bool breaks = loop == "epochs" && workers == 0;
  const auto pass = [&](auto& batches) {
    for (auto& batch : batches) {
      train(batch);
      if (breaks && ++done == kBatches - 1) break;
    }
  };

  if (plain) {
    for (int epoch = 0; epoch < kEpochs; ++epoch) pass(*loader);
  } else {
    relight::Run run("run");
    run.Track("hash", hash);
    run.Track("done", done);
    relight::Track(run, "optimizer", optimizer);
    relight::Track(run, "plateau", plateau);
    relight::TrackedLoader batches(run, "loader", *loader);
    if (loop == "steps") {
      for ([[maybe_unused]] int64_t step : run.Steps(kEpochs * kBatches)) train(batches.Next());
    } else {
      for ([[maybe_unused]] int64_t epoch : run.Epochs(kEpochs)) pass(batches);
    }
    if (run.step() != kEpochs * kBatches - (breaks ? 1 : 0)) std::exit(1);
  }
  loader->join();
  std::printf("state digest %lx\n", hash);
  std::exit(0);
}

[[maybe_unused]] const bool kTrained =
    std::getenv("LOADER_LOOP") != nullptr &&
    TrainAndExit(std::getenv("LOADER_LOOP"), std::stoi(std::getenv("WORKERS")),
                 std::getenv("PLAIN") != nullptr);

}  // namespace data_loader
