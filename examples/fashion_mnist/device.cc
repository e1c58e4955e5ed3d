#include "examples/fashion_mnist/device.h"

#include <dlfcn.h>

#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "examples/fashion_mnist/cpu/net.h"
#include "examples/fashion_mnist/cuda/plugin.h"

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;

constexpr char kPlugin[] = "libfashion_mnist_cuda.so";

absl::StatusOr<fs::path> FindPlugin(const std::string& program) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(program, ignored).parent_path();
  for (const fs::path& path : {folder / kPlugin, folder / "../lib" / kPlugin}) {
    if (fs::exists(path, ignored)) return path;
  }
  return absl::NotFoundError(
      absl::StrCat(kPlugin, " is neither in ", folder.string(), " nor in ../lib"));
}

absl::StatusOr<std::unique_ptr<Net>> NewCudaNet(const std::string& program) {
  const absl::StatusOr<fs::path> path = FindPlugin(program);
  if (!path.ok()) return path.status();
  // Asked before the plugin is opened, because cuBLAS and cuDNN are slow to load.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return absl::UnavailableError("no NVIDIA driver is installed");
  }
  void* plugin = dlopen(path->c_str(), RTLD_NOW);
  if (plugin == nullptr) return absl::UnavailableError(dlerror());
  auto* why_no_gpu =
      reinterpret_cast<decltype(&FashionMnistWhyNoGpu)>(dlsym(plugin, "FashionMnistWhyNoGpu"));
  auto* new_net =
      reinterpret_cast<decltype(&FashionMnistNewCudaNet)>(dlsym(plugin, "FashionMnistNewCudaNet"));
  if (why_no_gpu == nullptr || new_net == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(kPlugin, " belongs to another program"));
  }
  if (const char* why = why_no_gpu()) return absl::UnavailableError(why);
  return std::unique_ptr<Net>(new_net());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Net>> NewNet(const std::string& device, const std::string& program) {
  if (device == "cpu") return NewCpuNet();
  absl::StatusOr<std::unique_ptr<Net>> net = NewCudaNet(program);
  if (net.ok()) return net;
  const std::string why(net.status().message());
  if (device == "cuda") {
    return absl::UnavailableError("--device cuda: " + why + ". --device cpu needs no GPU.");
  }
  std::printf("no GPU to use: %s\n", why.c_str());
  return NewCpuNet();
}

}  // namespace fashion_mnist
