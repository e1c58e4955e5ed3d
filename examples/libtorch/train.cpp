// Trains a small convolutional network with LibTorch, and survives faults.
//
//   train DIR cpu|cuda adamw|adam|sgd|rmsprop|adagrad
//
// docs/frameworks.md has the command that builds it.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/utils.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

#include "relight/torch.hpp"

namespace {

constexpr int64_t kEpochs = 4;
constexpr int64_t kBatches = 12;
constexpr int64_t kBatchSize = 32;
constexpr int64_t kClasses = 10;

struct Net : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& images) {
    const torch::Tensor features = norm(convolution(images)).relu().flatten(1);
    return classify(torch::dropout(features, 0.2, is_training()));
  }

  torch::nn::Conv2d convolution = register_module("convolution", torch::nn::Conv2d(3, 8, 3));
  torch::nn::BatchNorm2d norm = register_module("norm", torch::nn::BatchNorm2d(8));
  torch::nn::Linear classify = register_module("classify", torch::nn::Linear(8 * 6 * 6, kClasses));
};

std::unique_ptr<torch::optim::Optimizer> MakeOptimizer(const std::string& name, const Net& net) {
  namespace optim = torch::optim;
  const auto weights = net.parameters();
  if (name == "adamw") return std::make_unique<optim::AdamW>(weights, 0.01);
  if (name == "adagrad") return std::make_unique<optim::Adagrad>(weights, 0.05);
  if (name == "adam") {
    return std::make_unique<optim::Adam>(weights, optim::AdamOptions(0.01).amsgrad(true));
  }
  if (name == "sgd") {
    return std::make_unique<optim::SGD>(weights, optim::SGDOptions(0.02).momentum(0.9));
  }
  if (name == "rmsprop") {
    const auto options = optim::RMSpropOptions(0.001).momentum(0.5).centered(true);
    return std::make_unique<optim::RMSprop>(weights, options);
  }
  throw relight::Error(64, "there is no optimizer named " + name);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: train DIR cpu|cuda adamw|adam|sgd|rmsprop|adagrad\n", stderr);
    return 64;
  }
  relight::Supervise(argc, argv);

  // Recovery does not need these. Ending with the same bits does.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  at::globalContext().setDeterministicAlgorithms(true, false);
  torch::manual_seed(1);

  const torch::Device device(argv[2]);
  // Each class is a pattern under noise.
  const torch::Tensor labels = (torch::arange(kBatches * kBatchSize) % kClasses).to(device);
  const torch::Tensor patterns = torch::randn({kClasses, 3, 8, 8}, device).index_select(0, labels);
  const torch::Tensor images = patterns + 2 * torch::randn_like(patterns);

  Net net;
  net.to(device);
  torch::Tensor& filters = net.convolution->weight;
  filters.set_data(filters.contiguous(torch::MemoryFormat::ChannelsLast));
  const auto optimizer = MakeOptimizer(argv[3], net);
  torch::optim::StepLR scheduler(*optimizer, 2, 0.5);
  torch::Tensor order = torch::zeros_like(labels);

  relight::Run run(argv[1]);
  relight::Track(run, "net", net);
  relight::Track(run, "optimizer", *optimizer);
  relight::Track(run, "scheduler", scheduler);
  relight::Track(run, "order", order);
  relight::TrackGenerators(run, device);

  for ([[maybe_unused]] int64_t epoch : run.Epochs(kEpochs)) {
    order.copy_(torch::randperm(order.size(0)));
    for (int64_t batch : run.Batches(kBatches)) {
      const torch::Tensor chosen = order.narrow(0, batch * kBatchSize, kBatchSize);
      const torch::Tensor scores = net.forward(images.index_select(0, chosen));
      optimizer->zero_grad();
      torch::cross_entropy_loss(scores, labels.index_select(0, chosen)).backward();
      optimizer->step();
    }
    scheduler.step();
  }

  net.eval();
  const torch::Tensor right = net.forward(images).argmax(1).eq(labels);
  std::printf("accuracy %.3f\n", right.to(torch::kFloat).mean().item<double>());
  std::printf("state digest %s\n", run.Digest().c_str());
}
