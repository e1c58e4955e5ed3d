#include "cli/report/html.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/message.h"
#include "cli/status/words.h"
#include "proto/json.h"

namespace relight::report {

std::string Escaped(std::string_view text) {
  constexpr size_t kMostBytes = 2000;
  return absl::StrReplaceAll(
      ValidUtf8(Printable(Clipped(text, kMostBytes))),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string Element(std::string_view tag, std::string_view markup) {
  return absl::StrCat("<", tag, ">", markup, "</", tag.substr(0, tag.find(' ')), ">\n");
}

}  // namespace relight::report
