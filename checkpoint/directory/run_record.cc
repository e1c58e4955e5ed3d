#include "checkpoint/directory/run_record.h"

#include "absl/algorithm/container.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/strip.h"

namespace relight {

pb::Origin MakeOrigin(uint32_t program, const std::vector<std::string>& arguments) {
  constexpr size_t kMostSums = 10'000;  // They must fit in one message. The last covers the rest.
  pb::Origin origin;
  origin.set_program(program);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i < kMostSums) origin.add_arguments(0);
    uint32_t& sum = *origin.mutable_arguments()->rbegin();
    sum = static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{sum}, arguments[i]));
  }
  return origin;
}

OriginChanges CompareOrigins(const pb::Origin& a, const pb::Origin& b) {
  return {!absl::c_equal(a.arguments(), b.arguments()), a.program() != b.program(),
          a.program() != 0 && b.program() != 0};
}

pb::RunRecord DescribeCommand(const pb::Options& options, const std::string& working_dir,
                              const pb::Origin& origin) {
  pb::RunRecord record;
  *record.mutable_origin() = origin;
  record.set_dir(options.dir());
  record.set_working_dir(working_dir);
  record.set_name(std::string(absl::StripPrefix(options.dir(), working_dir + "/")));
  return record;
}

}  // namespace relight
