#include "tests/trainer/cuda/damage.h"

#include <fstream>
#include <string>
#include <vector>

#include "relight/cuda.hpp"

namespace relight::test {
namespace {

constexpr uintptr_t kGpuPage = 2 << 20;

// CUDA reserves each GPU address in the process's own address space too.
std::vector<char*> GpuPages() {
  std::vector<char*> pages;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const uintptr_t begin = std::stoull(line, nullptr, 16);
    const uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    if (end - begin < kGpuPage) continue;
    for (uintptr_t at = (begin + kGpuPage - 1) / kGpuPage * kGpuPage; at < end; at += kGpuPage) {
      char* const page = reinterpret_cast<char*>(at);
      cudaPointerAttributes attributes{};
      cudaPointerGetAttributes(&attributes, page);
      if (attributes.type == cudaMemoryTypeDevice) pages.push_back(page);
    }
  }
  return pages;
}

}  // namespace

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

}  // namespace relight::test
