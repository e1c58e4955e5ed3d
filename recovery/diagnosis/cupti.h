// The little of CUPTI that the tracer uses, as CUDA 11.4 to 13 define it. Declared here because a
// minimal toolkit lacks the headers, and opened at run time because each program brings its own.
#pragma once

#include <cstddef>
#include <cstdint>

namespace relight::cupti {

enum Domain : int { kDriverApi = 1, kRuntimeApi = 2, kResource = 3 };
inline constexpr uint32_t kModuleLoaded = 6;

struct Call {
  int returning;
  const char* function;
  const void* parameters;
  const int* result;
  const char* kernel;  // Valid only in a launch.
};

struct Module {
  uint32_t id;
  size_t size;
  const char* cubin;
};

struct Resource {
  void* context;
  void* stream;
  const Module* module;
};

struct SourceQuery {
  size_t size;
  const void* cubin;
  const char* function;
  size_t cubin_size;
  uint32_t line;
  uint64_t offset;
  char* file;  // The caller frees these two.
  char* directory;
};

using Callback = void (*)(void* user, Domain domain, uint32_t id, const void* data);

struct Api {
  int (*subscribe)(void** subscriber, Callback callback, void* user) = nullptr;
  int (*enable_domain)(uint32_t enable, void* subscriber, Domain domain) = nullptr;
  int (*find_source)(SourceQuery* query) = nullptr;
};

// The program's own copy if there is one, else the toolkit's. Members that are missing are null.
Api Open();

}  // namespace relight::cupti
