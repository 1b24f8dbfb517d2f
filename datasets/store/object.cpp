#include <filesystem>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/store/file_object.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/datasets/store/remote_listing.hpp>
#include <millrace/datasets/store/shard_list.hpp>
#include <millrace/datasets/store/signed_addresses.hpp>

namespace millrace::detail {

bool is_address(std::string_view data) {
  const std::size_t end = data.find("://");
  return end != std::string_view::npos && is_one_of(data.substr(0, end), {"http", "https", "s3"});
}

bool is_shard_list(const std::string& data) {
  if (is_address(data)) return true;
  std::error_code error;
  return data.find_first_of("{:") != std::string::npos && !std::filesystem::exists(data, error) &&
         expand_list(data) != std::vector{data};
}

std::string data_without_credentials(std::string_view data) {
  std::string text;
  for (const std::string_view part : list_parts(data)) {
    if (part.data() != data.data()) text += "::";
    text += address_without_credentials(part);
  }
  return text;
}

std::vector<ObjectPtr> list_objects(const std::string& data, const NameFilter& wanted) {
  const std::string whole = with_credentials(data);
  std::vector<ObjectPtr> objects;
  const auto add = [&](const std::vector<ObjectPtr>& found) {
    objects.insert(objects.end(), found.begin(), found.end());
  };
  std::vector<std::string> addresses;
  for (std::string& name : is_shard_list(whole) ? expand_list(whole) : std::vector{whole}) {
    if (is_address(name)) {
      addresses.push_back(std::move(name));
      continue;
    }
    if (std::error_code error;
        name.find("://") != std::string::npos && !std::filesystem::exists(name, error)) {
      refuse(data_without_credentials(name), "only http://, https:// and s3:// addresses are read");
    }
    add(list_addresses(std::exchange(addresses, {}), wanted));
    add(list_files(name, wanted));
  }
  add(list_addresses(addresses, wanted));
  return objects;
}

}  // namespace millrace::detail
