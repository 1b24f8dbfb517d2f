#include "datasets/shards/archives.hpp"

#include <fmt/format.h>

namespace millrace::testing {

Members numbered_samples(int first, int count) {
  Members members;
  for (int i = first; i < first + count; ++i) {
    members.emplace_back(fmt::format("{:06}.cls", i), std::to_string(i % 3));
    members.emplace_back(fmt::format("{:06}.jpg", i), fmt::format("image {}", i));
  }
  return members;
}

Texts samples_of(const ImageData& data, const DatasetPtr& part) {
  if (!part) return {};
  Texts samples = classes_of(data, part);
  const Texts contents = contents_of(part);
  for (std::size_t i = 0; i < samples.size(); ++i) samples[i] += ' ' + contents[i];
  return samples;
}

std::filesystem::path ShardFolder::put(const std::string& name, const std::string& bytes) const {
  write_text(folder / name, bytes);
  return folder / name;
}

std::string ShardFolder::serve_with_password(LoopbackServer& server) const {
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder.path())) {
    if (!file.is_regular_file()) continue;
    server.serve('/' + file.path().lexically_relative(folder.path()).string(),
                 {.body = read_text(file),
                  .headers = "ETag: \"1\"\r\n",
                  .has_ranges = true,
                  .needs = "Authorization: Basic bWU6aHVzaA==\r\n"});
  }
  return std::string(server.url()).insert(7, "me:hush@");
}

}  // namespace millrace::testing
