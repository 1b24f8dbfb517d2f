#include <algorithm>
#include <filesystem>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/net/http.hpp>
#include <millrace/datasets/store/file_object.hpp>
#include <millrace/datasets/store/object.hpp>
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
    text +=
        is_address(part) ? without_credentials(std::string(part.substr(0, part.find('?')))) : part;
  }
  return text;
}

std::vector<ObjectPtr> list_objects(const std::string& data, const NameFilter& wanted) {
  const std::string whole = with_credentials(data);
  std::vector<ObjectPtr> objects;
  for (const std::string& name : is_shard_list(whole) ? expand_list(whole) : std::vector{whole}) {
    if (is_address(name)) refuse(data_without_credentials(name), "addresses cannot be read yet");
    const std::vector<ObjectPtr> found = list_files(name, wanted);
    objects.insert(objects.end(), found.begin(), found.end());
  }
  return objects;
}

}  // namespace millrace::detail
