#include "tests/trainer/machine.h"

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <stdexcept>

template <typename... Arguments>
int Machine::Call(const char* name, Arguments... arguments) const {
  int (*function)(Arguments...) = nullptr;
  reinterpret_cast<int (*)(const char*, void*, int, uint64_t, void*)>(find_)(name, &function, 0, 0,
                                                                             nullptr);
  return function(arguments...);
}

Machine::Machine(bool gpu) {
  if (!gpu) return;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) throw std::runtime_error(dlerror());
  find_ = dlsym(driver, "cuGetProcAddress_v2");
  Call("cuStreamCreate", &stream_);
}

void* Machine::Allocate(size_t bytes) const {
  if (find_ == nullptr) return std::calloc(1, bytes);
  void* memory = nullptr;
  if (Call("cuMemAlloc", &memory, bytes) == 2)
    throw std::runtime_error("CUDA error: out of memory");
  return memory;
}

void Machine::Queue(std::function<void()> work) const {
  if (find_ == nullptr) return work();
  void (*call)(void*) = [](void* kept) {
    (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(kept)))();
  };
  Call("cuLaunchHostFunc", stream_, call, static_cast<void*>(new std::function(std::move(work))));
}

int Machine::Synchronize() const {
  return find_ == nullptr ? 0 : Call("cuStreamSynchronize", stream_);
}

void Machine::QueueIllegalAccess() const {
  Call("cuStreamWriteValue32", stream_, uint64_t{16}, uint32_t{1}, 0U);
}
