// What rclone must be told to reach an address.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace relight {

using Variables = std::map<std::string, std::string>;

// The part before any folder: "s3://bucket" or "gdrive:".
std::string TopOf(std::string_view address);

// Whether it is s3:// or gs://, which need no remote in rclone's configuration.
bool IsBucketAddress(std::string_view address);

// The address as rclone spells it.
std::string RcloneName(std::string_view address);

// This process's variables, with defaults for the address, and without those that would make rclone
// hide files, skip work or print secrets.
Variables RcloneVariables(std::string_view address);

// `text` without the values of secret variables, and without the queries and passwords of URLs.
std::string WithoutCredentials(std::string_view text, const Variables& variables);

}  // namespace relight
