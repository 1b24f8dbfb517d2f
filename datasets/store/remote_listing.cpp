#include <algorithm>
#include <map>
#include <mutex>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/datasets/io/in_parallel.hpp>
#include <millrace/datasets/store/remote_listing.hpp>
#include <millrace/datasets/store/remote_object.hpp>
#include <millrace/datasets/store/s3_listing.hpp>
#include <millrace/datasets/store/shard_list.hpp>
#include <millrace/datasets/store/web_location.hpp>

namespace millrace::detail {
namespace {

/// Many threads use it at once, but only one at a time calls `wanted`.
class AddressLister {
 public:
  explicit AddressLister(const NameFilter& wanted) : wanted_(wanted) {}

  std::vector<ObjectPtr> list(const std::string& address, bool was_reached) {
    if (same_letters(address.substr(0, 5), "s3://")) return list_s3(address, was_reached);
    if (has_unencoded_password(address)) {
      refuse(data_without_credentials(address),
             "its password has a /, ? or #; write those as %2F, %3F and %23");
    }
    const auto location = web_location(address);
    const ProbedObject probed = probe_object(location, was_reached);
    if (!probed.object) refuse_location(*location, probed.reply);
    return {probed.object};
  }

 private:
  std::shared_ptr<S3Bucket> bucket_named(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<S3Bucket>& bucket = buckets_[name];
    if (!bucket) bucket = std::make_shared<S3Bucket>(name);
    return bucket;
  }

  std::vector<ObjectPtr> list_s3(const std::string& address, bool was_reached) {
    if (const std::string shown = data_without_credentials(address); shown != address) {
      refuse(shown,
             "an s3:// address takes no credentials or query; set AWS_ACCESS_KEY_ID, "
             "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL");
    }
    const std::size_t slash = std::min(address.find('/', 5), address.size());
    const auto bucket = bucket_named(address.substr(5, slash - 5));
    const std::string key = address.substr(std::min(slash + 1, address.size()));
    const bool is_prefix = key.empty() || key.ends_with('/');
    ProbedObject probed;
    if (!is_prefix) {
      probed = probe_object(bucket->object(key), was_reached);
      // Some tools mark a folder with an empty object of its name.
      if (probed.object && probed.object->size() > 0) return {probed.object};
      // A policy for the keys below a prefix gives 403 for the prefix itself.
      if (!probed.object && probed.reply.status != 404 && probed.reply.status != 403) {
        refuse_location(*bucket->object(key), probed.reply);
      }
    }
    const auto wanted = [&](std::string_view name) {
      const std::scoped_lock lock(mutex_);
      return wanted_(name);
    };
    try {
      auto below =
          list_prefix(*bucket, is_prefix ? key : key + '/', wanted, was_reached || !is_prefix);
      if (below) return std::move(*below);
    } catch (const InputError&) {
      if (!probed.object && probed.reply.status != 403) throw;
    }
    if (probed.object) return {probed.object};
    if (probed.reply.status == 403) refuse_location(*bucket->object(key), probed.reply);
    refuse(address, "there is no such object, and none below it; check the address");
  }

  const NameFilter& wanted_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<S3Bucket>> buckets_;
};

}  // namespace

std::vector<ObjectPtr> list_addresses(const std::vector<std::string>& addresses,
                                      const NameFilter& wanted) {
  if (addresses.empty()) return {};
  if (is_switched_on("MILLRACE_OFFLINE")) {
    throw NoNetworkError(fmt::format("{}: MILLRACE_OFFLINE forbids a download; unset it",
                                     data_without_credentials(addresses.front())));
  }
  AddressLister lister(wanted);
  std::vector<std::vector<ObjectPtr>> found(addresses.size());
  // The first alone shows whether there is a network, and where a bucket is.
  found.front() = lister.list(addresses.front(), false);

  in_parallel(addresses.size() - 1, 32,
              [&](std::size_t i) { found[i + 1] = lister.list(addresses[i + 1], true); });

  std::vector<ObjectPtr> objects;
  for (const auto& some : found) objects.insert(objects.end(), some.begin(), some.end());
  return objects;
}

}  // namespace millrace::detail
