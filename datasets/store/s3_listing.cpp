#include <algorithm>
#include <filesystem>
#include <set>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/net/curl_handle.hpp>
#include <millrace/datasets/store/remote_object.hpp>
#include <millrace/datasets/store/s3_listing.hpp>
#include <millrace/datasets/store/shard_list.hpp>

namespace millrace::detail {
namespace {

/// As in a web form, where a plus sign is a space.
std::string form_decoded(std::string text) {
  std::ranges::replace(text, '+', ' ');
  return percent_decoded(text);
}

[[noreturn]] void refuse_listing(const Location& page) {
  refuse(page.name(), "the server's reply is not an S3 listing; check AWS_ENDPOINT_URL");
}

std::string read_listing_page(const Location& page, bool was_reached) {
  std::string xml;
  const auto begin = [&](const GetReply&) {
    xml.clear();
    return std::optional<TransferFailure>();
  };
  const auto take = [&](std::span<const std::byte> bytes) {
    xml.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (xml.size() > (64U << 20U)) refuse_listing(page);
  };
  const GetReply reply =
      ask_with_retries(page, {.reader = {begin, take}, .was_reached = was_reached});
  if (reply.failure) refuse_location(page, reply);
  if (xml.rfind("</ListBucketResult>") == std::string::npos) refuse_listing(page);
  return xml;
}

/// Consoles make an empty object for each folder, whose key ends in a slash.
bool is_listed_key(const std::filesystem::path& below_prefix) {
  return below_prefix.has_filename() && std::ranges::none_of(below_prefix, [](const auto& part) {
           return is_leftover(part.native());
         });
}

}  // namespace

std::optional<std::vector<ObjectPtr>> list_prefix(S3Bucket& bucket, const std::string& prefix,
                                                  const NameFilter& wanted, bool was_reached) {
  std::vector<ObjectPtr> objects;
  bool has_keys = false;
  std::set<std::string> tokens;
  for (std::string token; tokens.insert(token).second;) {
    const auto page = bucket.listing(prefix, token);
    const std::string xml = read_listing_page(*page, was_reached || !token.empty());
    const bool is_encoded = xml_text(xml, "EncodingType") == "url";
    for (std::size_t at = 0; (at = xml.find("<Contents>", at)) != std::string::npos; ++at) {
      const auto entry = std::string_view(xml).substr(at, xml.find("</Contents>", at) - at);
      const std::string key =
          is_encoded ? form_decoded(xml_text(entry, "Key")) : xml_text(entry, "Key");
      const auto size = parse_exactly<std::int64_t>(xml_text(entry, "Size")).value_or(-1);
      if (size < 0 || !key.starts_with(prefix)) refuse_listing(*page);
      has_keys = true;
      const auto location = bucket.object(key);
      if (!is_listed_key(key.substr(prefix.size())) || !wanted(location->name())) continue;
      objects.push_back(remote_object(location, {.size = size, .etag = xml_text(entry, "ETag")}));
    }
    if (objects.size() > most_listed_objects) {
      refuse(page->name(),
             "holds more than {} files to read; name a part of it, or put them into tars",
             most_listed_objects);
    }
    if (xml_text(xml, "IsTruncated") != "true") {
      std::ranges::sort(objects, {}, &Object::name);
      return has_keys ? std::optional(std::move(objects)) : std::nullopt;
    }
    token = xml_text(xml, "NextContinuationToken");
  }
  refuse_listing(*bucket.listing(prefix, ""));
}

}  // namespace millrace::detail
