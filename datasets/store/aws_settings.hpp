#pragma once

#include <string>

#include <millrace/datasets/net/get.hpp>

namespace millrace::detail {

struct AwsSettings {
  AwsKeys keys;
  std::string region;
  /// Empty for AWS itself.
  std::string endpoint;
};

/// From the `AWS_*` variables, and else from the profile in the shared credentials and config
/// files. It asks no server and runs no program. Throws `InputError`.
AwsSettings read_aws_settings();

/// Whether it can stand in a host's name and in a signature.
bool is_region_name(const std::string& text);

}  // namespace millrace::detail
