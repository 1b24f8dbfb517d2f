#pragma once

// A stage keeps to the memory budget by cutting chunks. For that it has, beside its `operator()`:
//
//     std::optional<Out> work_within(In& chunk, MemoryQuota& quota)
//
// which takes samples off the front of the chunk, and leaves the rest for another call.

#include <algorithm>
#include <concepts>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <millrace/pipeline/chunk.hpp>
#include <millrace/pipeline/detail/item_type.hpp>
#include <millrace/pipeline/detail/memory_quota.hpp>

namespace millrace::detail {

/// `skip(n)` makes it the header of what follows the chunk's first n samples.
template <class Header>
concept CutHeader = std::copyable<Header> && requires(Header& header) { header.skip(1); };

/// An inherited member does not count, since the subclass may do something else in `operator()`.
template <class F, class Out, class In>
concept CutsChunks =
    std::same_as<decltype(&F::work_within), std::optional<Out> (F::*)(In&, MemoryQuota&)> ||
    std::same_as<decltype(&F::work_within), std::optional<Out> (F::*)(In&, MemoryQuota&) const>;

/// As `map_samples`, for as many samples as are allowed; nothing if none of them is. `function`
/// takes a sample's place in the chunk, and must leave the sample intact if it may be refused.
template <class Result, class T, class Header, class Function>
std::optional<Chunk<Result, Header>> map_within(Chunk<T, Header>& chunk, MemoryQuota& quota,
                                                const Function& function) {
  std::vector<Result> results;
  results.reserve(chunk.samples.size());
  const SampleCounter counter;
  try {
    while (results.size() < chunk.samples.size() && quota.begin_sample()) {
      results.push_back(function(results.size()));
      quota.end_sample(std::int64_t{sizeof(Result)} + bytes_behind(results.back()));
      counter.add();
    }
  } catch (const MemoryQuota::Refused&) {  // NOLINT(bugprone-empty-catch): the chunk is cut here
  } catch (...) {
    throw ItemError("sample " + std::to_string(chunk.ids.at(results.size())),
                    std::current_exception());
  }
  if (results.size() == chunk.samples.size()) {
    chunk.samples.clear();
    return {{std::move(chunk.header), std::move(chunk.ids), std::move(results)}};
  }
  if (results.empty()) return std::nullopt;

  const auto done = std::ssize(results);
  const auto next_id = chunk.ids.begin() + std::min(done, std::ssize(chunk.ids));
  Chunk<Result, Header> front{chunk.header, {chunk.ids.begin(), next_id}, std::move(results)};
  chunk.header.skip(done);
  chunk.ids.erase(chunk.ids.begin(), next_id);
  chunk.samples = std::vector<T>(std::make_move_iterator(chunk.samples.begin() + done),
                                 std::make_move_iterator(chunk.samples.end()));
  return front;
}

}  // namespace millrace::detail
