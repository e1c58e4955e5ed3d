#pragma once

namespace relight {

inline constexpr char kVersion[] = "0.2.0";

}  // namespace relight
