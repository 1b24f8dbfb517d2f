#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/datasets/augment/policies.hpp>
#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/samples.hpp>

namespace millrace::testing {

/// The words of a line of torchvision.txt or cases.txt, after the first.
struct Line {
  std::vector<std::string> words;

  std::int64_t whole(std::size_t index) const { return std::stoll(words.at(index)); }
  float real(std::size_t index) const { return std::stof(words.at(index)); }
  detail::Operation operation(std::size_t index) const;
  Line from(std::size_t index) const { return {{words.begin() + index, words.end()}}; }
};

Line line_of(const std::string& text);

/// Runs the case once on the processor's best instruction set, and once on the oldest.
struct EachInstructionSet {
  EachInstructionSet();
  ~EachInstructionSet();
};

/// The lines that start with `kind`; there must be some.
std::vector<Line> torchvision(const std::string& kind);

/// The image that reference.py gives to torchvision, with the label 7.
Image picture(int height, int width, int channels);
/// CRC-32, continued from `before`.
std::int64_t checksum(const Image& image, std::int64_t before = 0);
bool same(const Image& one, const Image& other);
/// `image` must outlive the record.
Record raw_record(const Image& image);

}  // namespace millrace::testing
