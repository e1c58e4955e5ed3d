// Kernels that really fault, for drills. Their arguments hide that from the compiler.
#include <cassert>
#include <cstdint>

extern "C" __global__ void RelightInjectedWrite(uint64_t address) {
  *reinterpret_cast<volatile uint32_t*>(address) = 1;
}

extern "C" __global__ void RelightInjectedInstruction(uint64_t mask) {
  // A thread that waits at a warp barrier whose mask leaves it out is an illegal instruction.
  __syncwarp(static_cast<uint32_t>(mask));
  asm volatile("bar.arrive 1, %0;" ::"r"(static_cast<uint32_t>(mask)));
  __trap();
}

extern "C" __global__ void RelightInjectedAssert(uint64_t injected) { assert(injected == 0); }

extern "C" __global__ void RelightInjectedHang(uint64_t nanoseconds) {
  for (uint64_t began = 0, now = 0; now - began < nanoseconds;) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (began == 0) began = now;
  }
}
