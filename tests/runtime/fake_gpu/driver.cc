// A libcuda.so.1 with one GPU, whose memory is the host's. FAKE_GPU_BYTES is how much it has.
// FAKE_GPU_FAULT names what goes wrong in the first attempt:
//   kill_at_commit    the process is killed as soon as a snapshot has committed
//   kill_at_wait      the same, once it next waits for a stream
//   kill_after_copy   the same, once a snapshot is copied to host memory and before it knows that
//   fault_after_copy  the context dies at that moment
//   cannot_pin        a background thread cannot pin memory
//   no_stream_writes  the GPU has no 64-bit stream writes, and says so once on standard error
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "tests/runtime/fake_gpu/engine.h"

namespace relight::fake_gpu {
namespace {

constexpr CUresult kOk = CUDA_SUCCESS;
const auto kContext = reinterpret_cast<CUcontext>(0x1000);

Engine& Gpu() { return Engine::Get(); }
void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

size_t TotalBytes() {
  const char* bytes = std::getenv("FAKE_GPU_BYTES");
  return bytes != nullptr ? std::strtoull(bytes, nullptr, 10) : size_t{4} << 30;
}

CUresult Room(size_t bytes) {
  if (Gpu().error() != kOk) return Gpu().error();
  return Gpu().DeviceBytes() + bytes <= TotalBytes() ? kOk : CUDA_ERROR_OUT_OF_MEMORY;
}

template <typename T, typename Value>
CUresult Give(T* out, Value value) {
  *out = (T)value;
  return kOk;
}

// An allocation is an in-memory file, which another process can open only while this one lives.
struct Allocation {
  pid_t process;
  int file;
  size_t bytes;
};

Allocation& AllocationAt(CUdeviceptr address) {
  static auto& allocations = *new std::map<CUdeviceptr, Allocation>;
  return allocations[address];
}

CUresult MapAllocation(CUdeviceptr* address, int file, size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<CUdeviceptr>(data);
  AllocationAt(*address) = {getpid(), file, bytes};
  Gpu().Add(*address, bytes, Memory::kDevice);
  return kOk;
}

CUresult Allocate(CUdeviceptr* address, size_t bytes) {
  if (const CUresult room = Room(bytes)) return room;
  const int file = memfd_create("fake-gpu-allocation", MFD_CLOEXEC);
  return ftruncate(file, bytes) == 0 ? MapAllocation(address, file, bytes)
                                     : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult Free(CUdeviceptr address) {
  Gpu().SynchronizeAll();
  Gpu().Remove(address);
  munmap(Pointer(address), AllocationAt(address).bytes);
  close(AllocationAt(address).file);
  return kOk;
}

CUresult GetHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  std::memcpy(handle, &AllocationAt(address), sizeof(Allocation));
  return Gpu().error();
}

CUresult OpenHandle(CUdeviceptr* address, CUipcMemHandle handle) {
  Allocation theirs{};
  std::memcpy(&theirs, &handle, sizeof theirs);
  const std::string path =
      "/proc/" + std::to_string(theirs.process) + "/fd/" + std::to_string(theirs.file);
  return MapAllocation(address, open(path.c_str(), O_RDWR | O_CLOEXEC), theirs.bytes);
}

CUresult CopyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  for (const CUdeviceptr end : {to, from}) {
    CUdeviceptr start = 0;
    size_t size = 0;
    if (Gpu().KindOf(end, &start, &size) == Memory::kPinned && end + bytes > start + size)
      return CUDA_ERROR_INVALID_VALUE;
  }
  if (Gpu().KindOf(from) == Memory::kPageable) {
    return Gpu().Queue(stream,
                       [to, staged = std::string(static_cast<char*>(Pointer(from)), bytes)] {
                         staged.copy(static_cast<char*>(Pointer(to)), staged.size());
                       });
  }
  const CUresult queued = Gpu().Queue(stream, [=] {
    if (Gpu().Reach(from, bytes)) std::memcpy(Pointer(to), Pointer(from), bytes);
  });
  return Gpu().KindOf(to) == Memory::kPageable ? Gpu().Synchronize(stream) : queued;
}

CUresult CopyToHost(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Gpu().KindOf(from) == Memory::kDevice ? CopyAsync(to, from, bytes, stream)
                                               : CUDA_ERROR_INVALID_VALUE;
}

template <typename Word>
CUresult WriteValue(CUstream stream, CUdeviceptr address, Word value, unsigned /*flags*/) {
  return Gpu().Queue(stream, [=] {
    if (!Gpu().Reach(address, sizeof value)) return;
    __atomic_store_n(static_cast<Word*>(Pointer(address)), value, __ATOMIC_RELEASE);
  });
}

CUresult DescribePointer(unsigned count, const CUpointer_attribute* attributes, void** values,
                         CUdeviceptr address) {
  CUdeviceptr start = 0;
  size_t bytes = 0;
  const Memory kind = Gpu().KindOf(address, &start, &bytes);
  for (unsigned i = 0; i < count && kind != Memory::kPageable; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      Give(static_cast<unsigned*>(values[i]),
           kind == Memory::kDevice ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    }
    auto* wide = static_cast<uint64_t*>(values[i]);
    if (attributes[i] == CU_POINTER_ATTRIBUTE_CONTEXT) Give(wide, kContext);
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) Give(wide, start);
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) Give(wide, bytes);
  }
  return kOk;
}

// Exportable memory is an in-memory file, and its handle the descriptor.
CUresult Create(CUmemGenericAllocationHandle* handle, size_t bytes, const void*, uint64_t) {
  if (const CUresult room = Room(bytes)) return room;
  *handle = memfd_create("fake-gpu-memory", MFD_CLOEXEC);
  return ftruncate(*handle, bytes) == 0 ? kOk : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult Map(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
             uint64_t) {
  Gpu().Add(address, bytes, Memory::kDevice);
  return mmap(Pointer(address), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, handle, 0) ==
                 MAP_FAILED
             ? CUDA_ERROR_INVALID_VALUE
             : kOk;
}

bool Planted(std::string_view fault) {
  const char* planted = std::getenv("FAKE_GPU_FAULT");
  return planted != nullptr && planted == fault &&
         std::getenv("RELIGHT_ATTEMPT") == std::string_view("1");
}

CUresult WriteWideValue(CUstream stream, CUdeviceptr address, uint64_t value, unsigned flags) {
  if (!Planted("no_stream_writes")) return WriteValue(stream, address, value, flags);
  static std::atomic<bool> said = false;
  if (!said.exchange(true)) std::fputs("no stream writes\n", stderr);
  return CUDA_ERROR_NOT_SUPPORTED;
}

bool InBackground() { return syscall(SYS_gettid) != getpid(); }

std::atomic<bool> has_snapshot = false;

CUresult Synchronize(CUstream stream) {
  const CUresult result = Gpu().Synchronize(stream);
  if (has_snapshot && Planted("kill_at_wait")) std::raise(SIGKILL);
  return result;
}

CUresult Launch(const std::string& name, CUstream stream, void** arguments) {
  const CUresult queued = Gpu().Queue(stream, BindKernel(name.c_str(), arguments));
  if (name != "RelightCommit") return queued;
  has_snapshot = true;
  if (Planted("kill_at_commit")) {
    Gpu().Synchronize(stream);
    std::raise(SIGKILL);
  }
  return queued;
}

CUresult Query(CUstream stream) {
  const bool by_copier = stream != CU_STREAM_PER_THREAD && InBackground();
  if (by_copier && Planted("fault_after_copy")) {
    Gpu().Synchronize(stream);
    // The worker flushes its files before it ends, so with one locked it outlives its report.
    flockfile(std::tmpfile());
    Gpu().Fault(CUDA_ERROR_ILLEGAL_ADDRESS);
    usleep(300'000);
  }
  if (by_copier && Planted("kill_after_copy")) {
    sleep(1);  // The trainer goes on meanwhile.
    std::raise(SIGKILL);
  }
  return Gpu().Query(stream);
}

CUresult Pin(CUdeviceptr host, size_t bytes) {
  if (InBackground() && Planted("cannot_pin")) return CUDA_ERROR_OUT_OF_MEMORY;
  Gpu().Add(host, bytes, Memory::kPinned);
  return Gpu().error();
}

CUresult Forget(CUdeviceptr address) {
  Gpu().Remove(address);
  return kOk;
}

CUresult Unmap(CUdeviceptr address, size_t bytes) {
  const void* left =
      mmap(Pointer(address), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return left == MAP_FAILED ? CUDA_ERROR_INVALID_VALUE : Forget(address);
}

CUresult Succeed() { return kOk; }
CUresult SucceedIfAlive() { return Gpu().error(); }

template <typename Function>
void* Entry(Function function) {
  return reinterpret_cast<void*>(+function);
}

// Those that ignore their trailing arguments do not declare them.
const std::map<std::string, void*>& Functions() {
  static std::atomic<uintptr_t> streams = 0x100;
  static const auto& functions = *new std::map<std::string, void*>{
      {"cuCtxGetCurrent", Entry([](CUcontext* out) { return Give(out, kContext); })},
      {"cuCtxGetDevice", Entry([](CUdevice* out) { return Give(out, 0); })},
      {"cuCtxGetId", Entry([](CUcontext, uint64_t* out) { return Give(out, 1); })},
      {"cuCtxPopCurrent", Entry(Succeed)},
      {"cuCtxPushCurrent", Entry(Succeed)},
      {"cuCtxSynchronize", Entry([] { return Gpu().SynchronizeAll(); })},
      {"cuDeviceGet", Entry([](CUdevice* out) { return Give(out, 0); })},
      {"cuDeviceGetAttribute", Entry([](int* out, CUdevice_attribute attribute) {
         return Give(out, attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
       })},
      {"cuDeviceGetCount", Entry([](int* out) { return Give(out, 1); })},
      {"cuDeviceGetName", Entry([](char* out) { return Give(out, 'F'); })},
      {"cuDeviceGetUuid", Entry([](char* out) { return Give(out, 'F'); })},
      {"cuDevicePrimaryCtxRetain", Entry([](CUcontext* out) { return Give(out, kContext); })},
      {"cuDriverGetVersion", Entry([](int* out) { return Give(out, 12000); })},
      {"cuEventCreate", Entry(SucceedIfAlive)},
      {"cuEventDestroy", Entry(Succeed)},
      {"cuEventRecord", Entry(SucceedIfAlive)},
      {"cuGetErrorName", Entry([] { return CUDA_ERROR_INVALID_VALUE; })},
      {"cuGetErrorString", Entry([] { return CUDA_ERROR_INVALID_VALUE; })},
      {"cuInit", Entry(Succeed)},
      {"cuIpcCloseMemHandle", Entry(Free)},
      {"cuIpcGetMemHandle", Entry(GetHandle)},
      {"cuIpcOpenMemHandle", Entry(OpenHandle)},
      {"cuLaunchHostFunc", Entry([](CUstream stream, void (*function)(void*), void* user) {
         return Gpu().Queue(stream, [=] { function(user); });
       })},
      {"cuLaunchKernel", Entry([](const char* name, unsigned, unsigned, unsigned, unsigned,
                                  unsigned, unsigned, unsigned, CUstream stream,
                                  void** arguments) { return Launch(name, stream, arguments); })},
      {"cuMemAddressFree", Entry([](void* start, size_t bytes) {
         munmap(start, bytes);
         return kOk;
       })},
      {"cuMemAddressReserve", Entry([](void** out, size_t bytes) {
         return Give(out, mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
       })},
      {"cuMemAlloc", Entry(Allocate)},
      {"cuMemCreate", Entry(Create)},
      {"cuMemExportToShareableHandle",
       Entry([](int* out, int handle) { return Give(out, dup(handle)); })},
      {"cuMemFree", Entry(Free)},
      {"cuMemGetAllocationGranularity", Entry([](size_t* out) { return Give(out, 4096); })},
      {"cuMemGetInfo", Entry([](size_t* free, size_t* total) {
         *total = TotalBytes();
         return Give(free, *total - Gpu().DeviceBytes());
       })},
      {"cuMemHostGetDevicePointer", Entry([](CUdeviceptr* out, CUdeviceptr host) {
         return Gpu().KindOf(host) == Memory::kPinned ? Give(out, host) : CUDA_ERROR_INVALID_VALUE;
       })},
      {"cuMemHostRegister", Entry(Pin)},
      {"cuMemHostUnregister", Entry(Forget)},
      {"cuMemImportFromShareableHandle",
       Entry([](uint64_t* out, int fd) { return Give(out, fcntl(fd, F_DUPFD_CLOEXEC, 0)); })},
      {"cuMemMap", Entry(Map)},
      {"cuMemRelease",
       Entry([](int handle) { return close(handle) == 0 ? kOk : CUDA_ERROR_INVALID_VALUE; })},
      {"cuMemSetAccess", Entry(SucceedIfAlive)},
      {"cuMemUnmap", Entry(Unmap)},
      {"cuMemcpyAsync", Entry(CopyAsync)},
      {"cuMemcpyDtoHAsync", Entry(CopyToHost)},
      {"cuMemsetD32Async", Entry([](CUdeviceptr to, uint32_t value, size_t, CUstream stream) {
         return WriteValue(stream, to, value, 0);
       })},
      {"cuMemsetD8Async", Entry([](void* to, unsigned char value, size_t bytes, CUstream stream) {
         return Gpu().Queue(stream, [=] { std::memset(to, value, bytes); });
       })},
      {"cuModuleGetFunction",
       Entry([](const char** out, CUmodule, const char* name) { return Give(out, name); })},
      {"cuModuleLoadData", Entry(SucceedIfAlive)},
      {"cuPointerGetAttributes", Entry(DescribePointer)},
      {"cuStreamCreate", Entry([](CUstream* out) {
         Give(out, ++streams);
         return Gpu().error();
       })},
      {"cuStreamDestroy", Entry(Succeed)},
      {"cuStreamGetCtx", Entry([](CUstream, CUcontext* out) { return Give(out, kContext); })},
      {"cuStreamIsCapturing", Entry(SucceedIfAlive)},
      {"cuStreamQuery", Entry(Query)},
      {"cuStreamSynchronize", Entry(Synchronize)},
      {"cuStreamWaitEvent", Entry([](CUstream stream) { return Gpu().Queue(stream, [] {}); })},
      {"cuStreamWriteValue32", Entry(WriteValue<uint32_t>)},
      {"cuStreamWriteValue64", Entry(WriteWideValue)},
      {"cuThreadExchangeStreamCaptureMode", Entry(Succeed)},
  };
  return functions;
}

}  // namespace
}  // namespace relight::fake_gpu

CUresult cuGetProcAddress(const char* symbol, void** pfn, int /*cudaVersion*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*symbolStatus*/) {
  const auto& functions = relight::fake_gpu::Functions();
  const auto found = functions.find(symbol);
  *pfn = found == functions.end() ? nullptr : found->second;
  return CUDA_SUCCESS;
}
