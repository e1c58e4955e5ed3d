// The measured side of the benchmark. Only these functions touch CUDA.
#pragma once

#include <string>

#include "bench/training/job.h"

namespace relight::bench {

// Both leave their records in `folder`, and their run in its subfolder "run".
void Train(const Job& job, const std::string& folder);
void TimeCalls(const Job& job, const std::string& folder);

// The GPU, in words. Throws if there is none.
std::string DescribeGpu();

}  // namespace relight::bench
