#include "recovery/diagnosis/cupti.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <string>
#include <vector>

namespace relight::cupti {
namespace {

constexpr const char* kNames[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8",
                                  "libcupti.so.11.7", "libcupti.so"};

// Beside the CUDA libraries and plug-ins that are loaded, as a toolkit or pip lays them out.
int AddFoldersNear(dl_phdr_info* library, size_t /*size*/, void* list) {
  const std::string path = library->dlpi_name;
  const size_t name = path.rfind('/') + 1;
  if (name == 0 || path.find("cu", name) == std::string::npos) return 0;
  for (const char* step : {"", "../../cuda_cupti/lib/", "../../nvidia/cu13/lib/",
                           "../../nvidia/cuda_cupti/lib/", "../extras/CUPTI/lib64/"}) {
    static_cast<std::vector<std::string>*>(list)->push_back(path.substr(0, name) + step);
  }
  return 0;
}

void* OpenLibrary() {
  for (const char* name : kNames) {
    if (void* loaded = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) return loaded;
  }
  std::vector<std::string> folders;
  dl_iterate_phdr(AddFoldersNear, &folders);
  folders.emplace_back();  // The loader's own search.
  for (const char* root : {static_cast<const char*>(std::getenv("CUDA_HOME")), "/usr/local/cuda"}) {
    if (root == nullptr) continue;
    for (const char* step : {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"}) {
      folders.push_back(std::string(root) + step);
    }
  }
  for (const std::string& folder : folders) {
    for (const char* name : kNames) {
      if (void* opened = dlopen((folder + name).c_str(), RTLD_LAZY)) return opened;
    }
  }
  return nullptr;
}

}  // namespace

Api Open() {
  Api api;
  if (void* library = OpenLibrary()) {
    api.subscribe = reinterpret_cast<decltype(api.subscribe)>(dlsym(library, "cuptiSubscribe"));
    api.enable_domain =
        reinterpret_cast<decltype(api.enable_domain)>(dlsym(library, "cuptiEnableDomain"));
    api.find_source = reinterpret_cast<decltype(api.find_source)>(
        dlsym(library, "cuptiGetSassToSourceCorrelation"));
  }
  return api;
}

}  // namespace relight::cupti
