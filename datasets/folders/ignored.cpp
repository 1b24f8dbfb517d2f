#include <array>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/ignored.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr std::array causes_of_ignoring{
    "hidden or left by a system", "not named as an image", "linked to nothing or in a circle",
    "outside the class folders",  "no label in the table", "the mask of an image beside it",
    "in no list of a split"};

std::int64_t count_contents(const fs::path& folder) {
  std::int64_t files = 0;
  std::int64_t images = 0;
  for (std::vector waiting{folder}; !waiting.empty();) {
    const fs::path next = std::move(waiting.back());
    waiting.pop_back();
    for (const auto& [name, is_folder] : tree::entries(next)) {
      if (is_leftover(name)) continue;
      if (!is_folder) {
        ++(has_image_name(name) ? images : files);
      } else if (std::error_code unknown; !fs::is_symlink(next / name, unknown)) {
        waiting.push_back(next / name);
      }
    }
  }
  return images > 0 ? images : files;
}

}  // namespace

void Ignored::add(Cause cause, const fs::path& example, std::size_t count) {
  if (count == 0) return;
  Tally& tally = tallies_[cause];
  if (tally.count == 0 || example < tally.example) tally.example = example;
  tally.count += count;
}

void Ignored::add(const Ignored& other) {
  for (const auto& [cause, tally] : other.tallies_) add(cause, tally.example, tally.count);
  entries_.insert(entries_.end(), other.entries_.begin(), other.entries_.end());
}

void Ignored::add_loose_images(const fs::path& folder, const std::vector<std::string>& names) {
  if (!names.empty()) add(Cause::no_class, folder / names[0], names.size());
}

void Ignored::add(const fs::path& file, std::int64_t count, std::string why) {
  entries_.push_back({file, count, std::move(why)});
}

void Ignored::add_folder(const fs::path& folder, std::string why) {
  add(folder / "", -1, std::move(why));
}

std::vector<LeftOut> Ignored::list(const fs::path& root) const {
  // Each of a thousand classes may have the same thing to leave out.
  constexpr int most_alike = 8;
  const auto name_of = [&](const fs::path& path) {
    const fs::path relative = root.empty() ? "" : path.lexically_relative(root);
    return (relative.empty() || *relative.begin() == ".." ? path : relative).string();
  };
  std::vector<LeftOut> all;
  std::map<std::string, std::pair<int, std::size_t>> alike;  // how many, and the last one listed
  for (const auto& [path, given, why] : entries_) {
    const std::int64_t count = given < 0 ? count_contents(path) : given;
    auto& [seen, last] = alike[why];
    if (++seen <= most_alike) {
      last = all.size();
      all.push_back({name_of(path), count, why});
      continue;
    }
    all[last].count += count;
    if (seen == most_alike + 1) all[last].what += " and others";
  }
  for (const auto& [cause, tally] : tallies_) {
    const auto& [count, example] = tally;
    all.push_back({name_of(example) + (count == 1 ? "" : " and others"),
                   static_cast<std::int64_t>(count),
                   causes_of_ignoring.at(static_cast<std::size_t>(cause))});
  }
  return all;
}

void Ignored::report() const {
  std::string parts;
  for (const auto& [what, count, why] : list("")) {
    parts += fmt::format("{}{} ({}: {})", parts.empty() ? "" : "; ", what, count, why);
  }
  if (!parts.empty()) notice("Left out: " + parts);
}

}  // namespace millrace::detail
