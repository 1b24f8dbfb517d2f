#include <queue>
#include <tuple>

#include <millrace/base/error.hpp>
#include <millrace/datasets/classes.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {
namespace {

std::vector<std::int64_t> held_out_of_each(const ClassMembers& members, std::int64_t count) {
  std::vector<std::int64_t> taken(members.size());
  // The next to give is the class that has given the least share, and of those the largest.
  std::priority_queue<std::tuple<double, std::int64_t, std::size_t>> turns;
  const auto queue = [&](std::size_t label) {
    const std::int64_t size = std::ssize(members[label]);
    if (taken[label] + 1 >= size) return;
    const double share =
        taken[label] == 0 ? 0
                          : (static_cast<double>(taken[label]) + 0.5) / static_cast<double>(size);
    turns.emplace(-share, size, label);
  };
  for (std::size_t label = 0; label < members.size(); ++label) queue(label);
  for (; count > 0 && !turns.empty(); --count) {
    const std::size_t label = std::get<2>(turns.top());
    turns.pop();
    ++taken[label];
    queue(label);
  }
  return taken;
}

}  // namespace

ClassMembers class_members(const Dataset& dataset, std::int64_t classes) {
  ClassMembers members(classes);
  for (std::int64_t index = 0; index < dataset.size(); ++index) {
    try {
      const std::int32_t label = dataset.label(index);
      if (label >= std::ssize(members)) members.resize(label + 1);
      if (label >= 0) members[label].push_back(index);
    } catch (const InputError&) {
      continue;  // the run will skip it, or fail with the cause
    }
  }
  return members;
}

DatasetSplit hold_out_by_class(const DatasetPtr& dataset, std::int64_t count, std::uint64_t seed) {
  const ClassMembers members = class_members(*dataset);
  const std::vector<std::int64_t> counts = held_out_of_each(members, count);
  std::vector<bool> is_held(dataset->size());
  for (std::size_t label = 0; label < members.size(); ++label) {
    const std::vector<bool> drawn =
        draw_held_out(std::ssize(members[label]), counts[label], Random(seed).fork(label).key());
    for (std::size_t i = 0; i < drawn.size(); ++i) is_held[members[label][i]] = drawn[i];
  }
  return split_by(dataset, is_held);
}

}  // namespace millrace
