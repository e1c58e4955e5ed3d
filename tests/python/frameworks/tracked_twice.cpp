// Prints what relight/torch.hpp makes of each way to track a name a second time before the loop.
// It is compiled with the example, and takes the place of its main where TRACK_TWICE is set.
#include <torch/nn/modules/linear.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "relight/torch.hpp"

namespace {

void Try(const char* what, const std::function<void(relight::Run&)>& track) {
  try {
    relight::Run run(what);
    track(run);
    run.Digest();  // The guards run.
    std::printf("%s: accepted\n", what);
  } catch (const relight::Error& error) {
    std::printf("%s: %s\n", what, error.what());
  }
}

bool TryAllAndExit() {
  torch::nn::Linear first(2, 2);
  torch::nn::Linear second(2, 2);
  torch::optim::Adam optimizer(first->parameters());
  at::Tensor tensor = at::zeros(3);
  Try("modules", [&](relight::Run& run) {
    relight::Track(run, "net", *first);
    relight::Track(run, "net", *second);
  });
  Try("tensors", [&](relight::Run& run) {
    relight::Track(run, "w", first->weight.detach());
    relight::Track(run, "w", second->weight.detach());
  });
  Try("moved", [&](relight::Run& run) {
    for (const at::ScalarType type : {at::kDouble, at::kFloat}) {
      first->to(type);
      tensor = tensor.to(type);
      optimizer.state().clear();
      relight::Track(run, "net", *first);
      relight::Track(run, "tensor", tensor);
      relight::Track(run, "optimizer", optimizer);
      relight::TrackGenerators(run);
    }
  });
  std::exit(0);
}

[[maybe_unused]] const bool kTried = std::getenv("TRACK_TWICE") != nullptr && TryAllAndExit();

}  // namespace
