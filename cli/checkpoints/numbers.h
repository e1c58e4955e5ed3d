// The elements of a tensor, for people to read.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "proto/state.pb.h"

namespace relight {

using Number = std::variant<bool, int64_t, uint64_t, double>;

// A float comes as the shortest decimal that tells it from its neighbours: 0.1, not 0.100000001.
std::vector<Number> DecodeNumbers(pb::DType dtype, std::string_view bytes);

}  // namespace relight
