#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>

#include <millrace/datasets/images/libjpeg.hpp>

namespace millrace::detail {

/// Thrown for coded data that breaks the JPEG standard.
struct IrregularScan {};

/// A JPEG Huffman table, arranged so that one look-up decodes a code and the number after it.
class HuffmanTable {
 public:
  static constexpr unsigned index_bits = 11;

  struct Step {
    /// Of the code and the number together: at most 27, or 26 for an AC coefficient.
    std::uint8_t bits;
    /// How far the coefficient lies past the one before. The end of a block is 64.
    std::uint8_t advance;
    /// Those bits plus this are the coefficient, modulo 2^16. A code with no number gives 0.
    std::uint16_t offset;
  };

  /// Two AC coefficients at once, where the index holds all of the first and tells the second's
  /// `Step`. One that stands alone has a first of 0, which changes nothing.
  struct Pair {
    /// Over both.
    Step step;
    JCOEF first;
    /// It is past any block if `look_up` and `find` are needed.
    std::uint16_t first_advance;
  };

  /// libjpeg has checked that `table` is a prefix code.
  HuffmanTable(const JHUFF_TBL& table, bool is_dc);

  /// For the code in the highest bits. Its `bits` are 0 if `find` is needed.
  Step look_up(std::uint64_t window) const {
    return std::bit_cast<Step>(steps_[window >> (64 - index_bits)]);
  }
  /// Only for an AC table.
  const Pair& look_up_pair(std::uint64_t window) const {
    return pairs_[window >> (64 - index_bits)];
  }
  /// For any code. Throws IrregularScan.
  [[gnu::cold]] Step find(std::uint64_t window) const;

 private:
  /// For each index, how many of its bits decide its step.
  using Widths = std::array<std::uint8_t, 1U << index_bits>;

  void fill_pairs(const Widths& widths);
  Step step_of(unsigned code, unsigned length, unsigned symbol, bool positive) const;

  /// As words, which the compiler loads at once.
  std::array<std::uint32_t, 1U << index_bits> steps_{};
  std::unique_ptr<Pair[]> pairs_;
  const JHUFF_TBL& table_;
  bool is_dc_;
  /// Of the codes that are too long for the index: the first one, and the place of its symbol.
  unsigned first_long_code_ = 0;
  unsigned first_long_symbol_ = 0;
};

}  // namespace millrace::detail
