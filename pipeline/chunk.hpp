#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <millrace/pipeline/detail/sample_counter.hpp>
#include <millrace/pipeline/errors.hpp>

namespace millrace {

/// Many samples in one message, so that an edge's cost is shared among them. A stage written for
/// one sample may follow a flow of chunks: it is applied to each sample in turn.
template <class T, class Header>
struct Chunk {
  Header header;
  std::vector<std::int64_t> ids;  // one for each sample, to name it
  std::vector<T> samples;
};

/// Stands for the samples of a chunk whose type is not known; see `Graph::end_after`.
struct AnySample {};

/// Applies `function` to each sample. An exception names the sample that caused it. Each sample
/// counts as progress for the run's time-out.
template <class T, class Header, class Function>
auto map_samples(Chunk<T, Header> chunk, Function&& function) {
  Chunk<std::invoke_result_t<Function&, T>, Header> result{std::move(chunk.header),
                                                           std::move(chunk.ids)};
  result.samples.reserve(chunk.samples.size());
  const detail::SampleCounter counter;
  for (std::size_t i = 0; i < chunk.samples.size(); ++i) {
    try {
      result.samples.push_back(function(std::move(chunk.samples[i])));
      counter.add();
    } catch (...) {
      throw ItemError("sample " + std::to_string(result.ids.at(i)), std::current_exception());
    }
  }
  return result;
}

}  // namespace millrace
