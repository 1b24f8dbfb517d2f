#include <algorithm>
#include <cctype>
#include <fstream>
#include <map>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/store/aws_settings.hpp>

namespace millrace::detail {
namespace {

using AwsSection = std::map<std::string, std::string>;

/// By the sections' names. A setting that is indented below `s3 =` is `s3.NAME`.
std::map<std::string, AwsSection> read_aws_file(const char* variable, const char* name) {
  const std::string home = environment("HOME");
  std::string path = environment(variable, fmt::format("~/.aws/{}", name));
  if (path.starts_with("~/")) path.replace(0, 1, home);
  std::map<std::string, AwsSection> sections;
  std::ifstream file(path);
  std::string section;
  std::string group;
  std::size_t group_indent = 0;
  for (std::string line; std::getline(file, line);) {
    std::erase(line, '\r');
    const std::string_view text = trimmed(line);
    const std::size_t equals = text.find('=');
    if (text.starts_with('[')) {
      section = trimmed(text.substr(1, text.find(']') - 1));
      sections[section];
      group.clear();
    } else if (equals != std::string_view::npos && text[0] != '#' && text[0] != ';') {
      const std::size_t indent = line.find_first_not_of(" \t");
      const std::string key = lower_case(trimmed(text.substr(0, equals)));
      const std::string_view value = trimmed(text.substr(equals + 1));
      if (indent <= group_indent) group.clear();
      if (!value.empty()) {
        sections[section][group + key] = value;
      } else if (group.empty()) {
        group = key + '.';
        group_indent = indent;
      }
    }
  }
  return sections;
}

/// A value that was pasted or read from a file often ends in a line break.
std::string aws_variable(const char* name, const std::string& fallback = "") {
  std::string value = environment(name);
  std::erase_if(value, [](char letter) { return letter == '\r' || letter == '\n'; });
  return trimmed(value).empty() ? fallback : std::string(trimmed(value));
}

AwsKeys choose_aws_keys(AwsSection& credentials, AwsSection& config, const std::string& profile) {
  AwsKeys keys{aws_variable("AWS_ACCESS_KEY_ID"), aws_variable("AWS_SECRET_ACCESS_KEY"),
               aws_variable("AWS_SESSION_TOKEN")};
  if (keys.id.empty() != keys.secret.empty()) {
    throw InputError(
        "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both, or neither");
  }
  for (AwsSection* section : {&credentials, &config}) {
    if (!keys.id.empty()) break;
    keys = {(*section)["aws_access_key_id"], (*section)["aws_secret_access_key"],
            (*section)["aws_session_token"]};
    if (keys.id.empty() != keys.secret.empty()) {
      throw InputError(
          fmt::format("the AWS profile '{}' has only one of aws_access_key_id and "
                      "aws_secret_access_key; add the other",
                      profile));
    }
  }
  return keys;
}

}  // namespace

bool is_region_name(const std::string& text) {
  return !text.empty() && text.size() < 64 &&
         std::ranges::all_of(
             text,
             [](unsigned char letter) {
               return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
             });
}

AwsSettings read_aws_settings() {
  auto credentials = read_aws_file("AWS_SHARED_CREDENTIALS_FILE", "credentials");
  auto configs = read_aws_file("AWS_CONFIG_FILE", "config");
  const std::string profile = aws_variable("AWS_PROFILE", "default");
  const bool is_plain = profile == "default" && !configs.contains("profile default");
  if (!is_plain && !credentials.contains(profile) && !configs.contains("profile " + profile)) {
    throw InputError(
        fmt::format("AWS_PROFILE is '{}', but AWS's credentials and config files have no such "
                    "profile; correct or unset it",
                    profile));
  }
  AwsSection& config = configs[is_plain ? profile : "profile " + profile];
  AwsSettings settings{.keys = choose_aws_keys(credentials[profile], config, profile)};
  config.insert(credentials[profile].begin(), credentials[profile].end());
  settings.region =
      aws_variable("AWS_REGION", aws_variable("AWS_DEFAULT_REGION", config["region"]));
  if (settings.region.empty()) settings.region = "us-east-1";
  if (!is_region_name(settings.region)) {
    throw InputError(fmt::format("{} is not a region; set AWS_REGION to one, such as us-east-1",
                                 excerpt(settings.region)));
  }
  for (const std::string& endpoint :
       {aws_variable("AWS_ENDPOINT_URL_S3"), aws_variable("AWS_ENDPOINT_URL"),
        configs["services " + config["services"]]["s3.endpoint_url"], config["s3.endpoint_url"],
        config["endpoint_url"]}) {
    if (settings.endpoint.empty()) settings.endpoint = endpoint;
  }
  if (const std::string endpoint = lower_case(settings.endpoint);
      !endpoint.empty() && !endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    throw InputError(
        "S3's endpoint (AWS_ENDPOINT_URL) has no scheme; start it with https:// or http://");
  }
  return settings;
}

}  // namespace millrace::detail
