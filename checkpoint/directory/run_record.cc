#include "checkpoint/directory/run_record.h"

#include "absl/strings/strip.h"

namespace relight {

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
