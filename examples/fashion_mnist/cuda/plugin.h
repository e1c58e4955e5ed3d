// The CUDA back end. It is a shared object that exports these two functions, so that the program
// starts where no CUDA library is installed.
//
// It has a C++ runtime of its own, so the program must not catch what it throws. Uncaught, a
// relight::CudaError ends the process with its message.
#pragma once

#include "examples/fashion_mnist/net.h"

// Null if there is a GPU to use.
extern "C" const char* FashionMnistWhyNoGpu();

// The caller owns the result.
extern "C" fashion_mnist::Net* FashionMnistNewCudaNet();
