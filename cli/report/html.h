// Builds markup in which text from a log can only be text.
#pragma once

#include <string>
#include <string_view>

namespace relight::report {

// Fit for an element or a quoted attribute. Very long text is cut.
std::string Escaped(std::string_view text);

// `tag` may be followed by attributes. `markup` goes in as it is.
std::string Element(std::string_view tag, std::string_view markup);

}  // namespace relight::report
