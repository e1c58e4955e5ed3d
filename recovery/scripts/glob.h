// Shell patterns, with `{a,b}`, `**` for any depth and a leading `~/`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace relight {

// The paths that exist and match, sorted. A wildcard matches neither a hidden name nor a temporary
// one (`x.tmp`, `tmp-checkpoint-5`), and `**` follows no links.
std::vector<std::string> ExpandGlob(std::string_view glob);

// Whether ExpandGlob would list `path` if it existed.
bool GlobMatches(std::string_view glob, std::string_view path);

}  // namespace relight
