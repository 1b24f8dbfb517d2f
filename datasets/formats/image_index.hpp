#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace millrace::detail::layouts {

/// Finds an image by its name, with or without folders and extension, in either case and in any
/// Unicode form.
class ImageIndex {
 public:
  /// `images` are paths within one folder.
  explicit ImageIndex(std::vector<std::string> images);
  ImageIndex(const ImageIndex&) = delete;
  ImageIndex& operator=(const ImageIndex&) = delete;

  const std::vector<std::string>& images() const { return images_; }
  /// -1 if there is none, or several.
  std::int64_t find(std::string_view name) const;

 private:
  std::vector<std::string> images_;
  std::unordered_map<std::string_view, std::int64_t> exact_;
  std::unordered_map<std::string, std::int64_t> loose_;
};

}  // namespace millrace::detail::layouts
