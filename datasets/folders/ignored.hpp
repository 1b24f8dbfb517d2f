#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <millrace/datasets/reading.hpp>

namespace millrace::detail {

/// A count of the entries that were passed over.
class Ignored {
 public:
  enum class Cause : std::uint8_t {
    leftover,
    not_an_image,
    bad_link,
    no_class,
    no_label,
    mask,
    no_split
  };

  void add(Cause cause, const std::filesystem::path& example, std::size_t count = 1);
  void add(const Ignored& other);
  /// Images that lie beside the folders of classes or splits.
  void add_loose_images(const std::filesystem::path& folder, const std::vector<std::string>& names);
  /// These two give an entry of its own. A folder counts as its images, or else as its files.
  void add(const std::filesystem::path& file, std::int64_t count, std::string why);
  void add_folder(const std::filesystem::path& folder, std::string why);

  bool has(Cause cause) const { return tallies_.contains(cause); }
  /// With paths relative to `root`.
  std::vector<LeftOut> list(const std::filesystem::path& root) const;
  /// Gives one notice, if there are any.
  void report() const;

 private:
  struct Tally {
    std::size_t count = 0;
    /// The least, so that a message does not depend on the file system's order.
    std::filesystem::path example;
  };
  struct Entry {
    std::filesystem::path path;
    /// -1 for a folder, which is counted only if it is listed.
    std::int64_t count;
    std::string why;
  };
  std::map<Cause, Tally> tallies_;
  std::vector<Entry> entries_;
};

}  // namespace millrace::detail
