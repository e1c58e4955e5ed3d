// Lets a test call the tracer back as CUPTI would.
#include "recovery/diagnosis/cupti.h"

namespace cupti = relight::cupti;

namespace {

cupti::Callback subscriber = nullptr;
void* subscriber_data = nullptr;
bool driver_enabled = false;

}  // namespace

extern "C" {

int cuptiSubscribe(void** /*handle*/, cupti::Callback callback, void* data) {
  subscriber = callback;
  subscriber_data = data;
  return 0;
}

int cuptiEnableDomain(uint32_t enable, void* /*handle*/, cupti::Domain domain) {
  if (domain == cupti::kDriverApi) driver_enabled = enable != 0;
  return 0;
}

void SendDriverCall(const cupti::Call* call) {
  if (driver_enabled) subscriber(subscriber_data, cupti::kDriverApi, 0, call);
}

}  // extern "C"
