// The CPU back end, on one thread.
#pragma once

#include <memory>

#include "examples/fashion_mnist/net.h"

namespace fashion_mnist {

std::unique_ptr<Net> NewCpuNet();

}  // namespace fashion_mnist
