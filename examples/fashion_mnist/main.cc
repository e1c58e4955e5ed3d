// Trains a small convolutional net on Fashion-MNIST. However often its CUDA context dies or its
// process is killed, it ends with the bits of an undisturbed run.
#include <sysexits.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

#include "examples/fashion_mnist/data.h"
#include "examples/fashion_mnist/device.h"
#include "examples/fashion_mnist/flags.h"
#include "examples/fashion_mnist/progress.h"
#include "relight/relight.hpp"

namespace fashion_mnist {
namespace {

template <typename T>
T OrExit(absl::StatusOr<T> result, int exit_code) {
  if (result.ok()) return *std::move(result);
  std::fprintf(stderr, "fashion_mnist: %s\n", std::string(result.status().message()).c_str());
  std::exit(exit_code);
}

void Train(const Flags& flags) {
  const Data data = OrExit(LoadData(flags.data), EX_NOINPUT);
  const std::unique_ptr<Net> net = OrExit(NewNet(flags.device), EX_CONFIG);
  std::printf("training on %s\n", net->device_name().c_str());
  std::fflush(stdout);

  std::mt19937 shuffler(2);  // NOLINT(bugprone-random-generator-seed): every run starts alike.
  std::vector<int32_t> order(data.train.size());
  std::iota(order.begin(), order.end(), 0);
  const int batches_per_epoch = data.train.size() / kBatchSize;

  // Track all that one step hands to the next.
  relight::Options options;
  if (flags.checkpoint_every > 0) options.Set("checkpoint-every", flags.checkpoint_every);
  relight::Run run(flags.dir, net->stream(), options);
  for (const Tensor& tensor : StateOf(*net)) run.Track(tensor.name, tensor.data, tensor.shape);
  run.Track("order", order.data(), {data.train.size()});
  run.Track("shuffler", shuffler);

  if (relight::IsStandby()) {  // Load the kernels while there is time.
    net->Forward(data.train.Gather(order.data()), Dropout::Off());
    net->Backward();
  }

  const Progress progress(flags.steps);
  for (const int64_t step : run.Steps(flags.steps)) {  // Begins where the last process left off.
    const int64_t position = step % batches_per_epoch * kBatchSize;
    if (position == 0) std::shuffle(order.begin(), order.end(), shuffler);
    const Batch batch = data.train.Gather(&order[position]);
    net->Forward(batch, Dropout::ForStep(step));
    net->Backward();
    net->Update(Adam(step));
    if (progress.Due(step + 1)) {
      const double loss = Loss(net->ReadLogits(), batch);
      run.Metric("loss", loss);  // For `relight report`.
      progress.Show(step + 1, loss);
    }
  }

  std::printf("test accuracy %.2f%%\n", 100 * Accuracy(*net, data.test));
  std::printf("state digest %s\n", run.Digest().c_str());
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  const fashion_mnist::Flags flags = fashion_mnist::ParseFlags(argc, argv);
  relight::Supervise(argc, argv);  // Returns only in a worker.
  fashion_mnist::Train(flags);
}
