#include <algorithm>

#include <millrace/datasets/images/huffman_table.hpp>

namespace millrace::detail {

HuffmanTable::HuffmanTable(const JHUFF_TBL& table, bool is_dc) : table_(table), is_dc_(is_dc) {
  // Codes count upwards and double with each length. An index also holds the bit after the code,
  // which is the number's sign.
  unsigned code = 0;
  unsigned symbol = 0;
  Widths widths;
  widths.fill(index_bits + 1);
  for (unsigned length = 1; length < index_bits; ++length, code *= 2) {
    const unsigned copies = 1U << (index_bits - length - 1);
    for (unsigned i = 0; i < table.bits[length]; ++i, ++code, ++symbol) {
      for (const unsigned sign : {0U, 1U}) {
        const Step step = step_of(code, length, table.huffval[symbol], sign == 1);
        std::fill_n(&steps_[((2 * code) + sign) * copies], copies,
                    std::bit_cast<std::uint32_t>(step));
        if (is_dc || step.bits == 0) continue;
        std::fill_n(&widths[((2 * code) + sign) * copies], copies,
                    std::min<unsigned>(length + 1, step.bits));
      }
    }
  }
  first_long_code_ = code;
  first_long_symbol_ = symbol;
  if (!is_dc) fill_pairs(widths);
}

void HuffmanTable::fill_pairs(const Widths& widths) {
  pairs_ = std::make_unique_for_overwrite<Pair[]>(steps_.size());
  for (unsigned index = 0; index < steps_.size();) {
    const auto first = std::bit_cast<Step>(steps_[index]);
    const Pair alone{first, 0, static_cast<std::uint16_t>(first.bits == 0 ? DCTSIZE2 : 1)};
    if (first.bits == 0 || first.bits >= index_bits || first.advance == DCTSIZE2) {
      pairs_[index++] = alone;
      continue;
    }
    const unsigned spare = index_bits - first.bits;
    const unsigned taken = index >> spare;
    for (unsigned rest = 0; rest < steps_.size(); rest += 1U << first.bits) {
      const auto second = std::bit_cast<Step>(steps_[rest]);
      const Step both{static_cast<std::uint8_t>(first.bits + second.bits),
                      static_cast<std::uint8_t>(first.advance + second.advance),
                      static_cast<std::uint16_t>(second.offset - (taken << second.bits))};
      pairs_[index++] = widths[rest] > spare
                            ? alone
                            : Pair{both, static_cast<JCOEF>(taken + first.offset), first.advance};
    }
  }
}

HuffmanTable::Step HuffmanTable::find(std::uint64_t window) const {
  unsigned first = first_long_code_;
  unsigned symbol = first_long_symbol_;
  for (unsigned length = index_bits; length <= 16; ++length) {
    const unsigned code = window >> (64 - length);
    const unsigned count = table_.bits[length];
    if (code - first < count) {
      const bool positive = (window << length) >> 63U != 0;
      const Step step = step_of(code, length, table_.huffval[symbol + code - first], positive);
      if (step.bits == 0) break;
      return step;
    }
    first = 2 * (first + count);
    symbol += count;
  }
  throw IrregularScan{};
}

HuffmanTable::Step HuffmanTable::step_of(unsigned code, unsigned length, unsigned symbol,
                                         bool positive) const {
  // A symbol is the count of zeros before the coefficient, and the size of its number in bits.
  const unsigned zeros = symbol >> 4U;
  const unsigned size = symbol & 15U;
  if (size > (is_dc_ ? 11U : 10U)) return {};
  const bool ends_block = size == 0 && zeros != 15;
  const unsigned bias = positive ? 0 : 1 - (1U << size);
  return {.bits = static_cast<std::uint8_t>(length + size),
          .advance = static_cast<std::uint8_t>(ends_block ? DCTSIZE2 : zeros + 1),
          .offset = static_cast<std::uint16_t>(bias - (code << size))};
}

}  // namespace millrace::detail
