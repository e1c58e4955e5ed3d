#include "examples/fashion_mnist/net.h"

namespace fashion_mnist {

std::vector<Tensor> StateOf(Net& net) {
  std::vector<Tensor> state;
  auto add = [&state](const std::string& prefix, float* array) {
    for (const Layer& layer : kLayers) {
      state.push_back({prefix + layer.name + ".weight",
                       array + layer.weights,
                       {layer.outputs, layer.channels, layer.window, layer.window}});
      state.push_back({prefix + layer.name + ".bias", array + layer.biases(), {layer.outputs}});
    }
  };
  const Net::Arrays arrays = net.arrays();
  add("", arrays.parameters);
  add("adam.mean.", arrays.adam_mean);
  add("adam.square.", arrays.adam_square);
  return state;
}

}  // namespace fashion_mnist
