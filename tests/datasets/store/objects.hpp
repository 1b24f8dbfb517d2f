#pragma once

#include <span>
#include <string>
#include <vector>

#include <millrace/datasets/store/object.hpp>

namespace millrace::testing {

using ObjectNames = std::vector<std::string>;

inline std::vector<detail::ObjectPtr> list_tars(const std::string& data) {
  return detail::list_objects(data, [](std::string_view name) { return name.ends_with(".tar"); });
}

/// Without `prefix`, which each must have.
inline ObjectNames listed_names(const std::string& data, const std::string& prefix) {
  ObjectNames names;
  for (const auto& object : list_tars(data)) {
    const std::string& name = object->name();
    names.push_back(name.starts_with(prefix) ? name.substr(prefix.size()) : "elsewhere: " + name);
  }
  return names;
}

inline std::string part_of(const detail::Object& object, std::int64_t offset, std::size_t count) {
  std::string bytes(count, '\0');
  object.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

inline std::string streamed(const detail::Object& object) {
  std::string all;
  object.stream(0, object.size(), [&](std::span<const std::byte> bytes) {
    all.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
  return all;
}

/// The message of what `action` throws.
inline std::string failure_of(const std::function<void()>& action) try {
  action();
  return "nothing was thrown";
} catch (const std::exception& error) {
  return error.what();
}

}  // namespace millrace::testing
