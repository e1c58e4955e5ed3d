#pragma once

namespace relight {

inline constexpr char kVersion[] = "0.1.0";

}  // namespace relight
