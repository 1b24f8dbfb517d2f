#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <millrace/base/detail/write_guard.hpp>

namespace millrace::detail {
namespace {

struct WriteGuards {
  std::mutex mutex;
  std::vector<std::pair<std::string, std::weak_ptr<WriteGuard>>> by_place;
};

WriteGuards& write_guards() {
  static WriteGuards all;
  return all;
}

std::string place_key(const std::filesystem::path& path) {
  return (std::filesystem::absolute(path) / "").lexically_normal();
}

}  // namespace

std::shared_ptr<void> guard_writes(const std::filesystem::path& place, WriteGuard guard) {
  const auto kept = std::make_shared<WriteGuard>(std::move(guard));
  const std::scoped_lock lock(write_guards().mutex);
  std::erase_if(write_guards().by_place, [](const auto& one) { return one.second.expired(); });
  write_guards().by_place.emplace_back(place_key(place), kept);
  return kept;
}

void ask_guards(const std::filesystem::path& path) {
  std::unique_lock lock(write_guards().mutex);
  const auto guards = write_guards().by_place;
  lock.unlock();
  for (const auto& [place, weak] : guards) {
    if (!place_key(path).starts_with(place)) continue;
    if (const auto guard = weak.lock()) (*guard)(absolute(path).lexically_normal());
  }
}

}  // namespace millrace::detail
