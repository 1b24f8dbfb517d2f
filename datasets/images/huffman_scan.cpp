#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include <millrace/datasets/images/huffman_scan.hpp>

namespace millrace::detail {
namespace {

/// Where the k-th coded coefficient lies in its block. Places past the end give the last, which is
/// still zero then, so the end of a block is stored like any other coefficient.
constexpr auto zigzag = [] {
  std::array<std::uint8_t, 2 * DCTSIZE2> places{};
  places.fill(DCTSIZE2 - 1);
  std::size_t k = 0;
  for (int diagonal = 0; diagonal < (2 * DCTSIZE) - 1; ++diagonal) {
    for (int i = std::max(0, diagonal - DCTSIZE + 1); i <= std::min(diagonal, DCTSIZE - 1); ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      places[k++] = (row * DCTSIZE) + diagonal - row;
    }
  }
  return places;
}();

/// The end of the data is checked after each unit, so a whole one may be read past it.
constexpr std::size_t slack_bytes = (D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 27 / 8) + 32;

}  // namespace

inline void HuffmanScan::Bits::refill() {
  std::uint64_t word = 0;
  std::memcpy(&word, next, sizeof word);
  if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
  window |= word >> count;
  next += (63 - count) / 8;
  count |= 56U;
}

inline JCOEF HuffmanScan::Bits::take(HuffmanTable::Step step) {
  const std::uint64_t taken = window >> (64U - step.bits);
  window <<= step.bits;
  count -= step.bits;
  return static_cast<JCOEF>(taken + step.offset);
}

HuffmanScan::HuffmanScan(const jpeg_decompress_struct& info)
    : units_in_interval_(info.restart_interval != 0 ? info.restart_interval
                                                    : std::numeric_limits<std::size_t>::max()) {
  for (int block = 0; block < info.blocks_in_MCU; ++block) {
    const int component = info.MCU_membership[block];
    const int dc = info.cur_comp_info[component]->dc_tbl_no;
    const int ac = info.cur_comp_info[component]->ac_tbl_no;
    if (!dc_tables_[dc]) dc_tables_[dc].emplace(*info.dc_huff_tbl_ptrs[dc], true);
    if (!ac_tables_[ac]) ac_tables_[ac].emplace(*info.ac_huff_tbl_ptrs[ac], false);
    codings_.push_back({.dc = &*dc_tables_[dc], .ac = &*ac_tables_[ac], .component = component});
  }
  copy_intervals(info.src->next_input_byte, info.src->next_input_byte + info.src->bytes_in_buffer);
  start_interval(0);
}

/// In coded data, 0xff is followed by a zero. Anything else makes it a marker.
void HuffmanScan::copy_intervals(const std::uint8_t* from, const std::uint8_t* end) {
  bytes_ = std::make_unique_for_overwrite<std::uint8_t[]>(end - from + slack_bytes);
  std::uint8_t* out = bytes_.get();
  while (from != end) {
    const auto* escape = static_cast<const std::uint8_t*>(std::memchr(from, 0xff, end - from));
    out = std::copy(from, escape != nullptr ? escape : end, out);
    if (escape == nullptr || end - escape < 2) break;
    from = escape + 2;
    if (escape[1] == 0) {
      *out++ = 0xff;
    } else if (escape[1] == JPEG_RST0 + (interval_ends_.size() % 8)) {
      interval_ends_.push_back(out);
    } else {
      break;
    }
  }
  interval_ends_.push_back(out);
  std::fill_n(out, slack_bytes, 0);
}

void HuffmanScan::start_interval(std::size_t interval) {
  if (interval >= interval_ends_.size()) throw IrregularScan{};
  bits_ = {.next = interval == 0 ? bytes_.get() : interval_ends_[interval - 1]};
  bits_.refill();
  interval_ = interval;
  next_unit_ = interval * units_in_interval_;
  last_dc_ = {};
}

/// Each look-up waits for the one before, so nothing else may come between them. Two steps
/// leave enough valid bits for a third look-up, which therefore need not wait for the refill.
template <bool keep>
void HuffmanScan::read_unit(JBLOCKROW* blocks) {
  static_assert((2 * 26) + HuffmanTable::index_bits <= 64);
  Bits bits = bits_;
  for (const BlockCoding& coding : codings_) {
    [[maybe_unused]] JCOEF* block = nullptr;
    if constexpr (keep) block = **blocks++;
    const HuffmanTable& ac = *coding.ac;

    HuffmanTable::Step step = coding.dc->look_up(bits.window);
    bits.refill();
    if (step.bits == 0) step = coding.dc->find(bits.window);
    JCOEF& dc = last_dc_[coding.component];
    dc = static_cast<JCOEF>(dc + bits.take(step));
    if constexpr (keep) block[0] = dc;

    std::size_t k = 0;
    const auto read = [&](const HuffmanTable::Pair& pair) {
      step = pair.step;
      if (k + pair.first_advance >= DCTSIZE2 - 1) [[unlikely]] {
        // What follows the first may belong to the next block.
        step = ac.look_up(bits.window);
        if (step.bits == 0) step = ac.find(bits.window);
      } else if constexpr (keep) {
        block[zigzag[k + pair.first_advance]] = pair.first;
      }
      k += step.advance;
      [[maybe_unused]] const JCOEF coefficient = bits.take(step);
      if constexpr (keep) block[zigzag[k]] = coefficient;
      return k < DCTSIZE2 - 1;
    };
    for (bool goes_on = true; goes_on;) {
      const HuffmanTable::Pair& pair = ac.look_up_pair(bits.window);
      bits.refill();
      goes_on = read(pair) && read(ac.look_up_pair(bits.window));
    }
  }
  bits_ = bits;
  if (bits.next - (bits.count / 8) > interval_ends_[interval_]) throw IrregularScan{};
  ++next_unit_;
}

void HuffmanScan::decode(std::size_t unit, JBLOCKROW* blocks) {
  if (unit - (interval_ * units_in_interval_) >= units_in_interval_) {
    start_interval(unit / units_in_interval_);
  }
  while (next_unit_ < unit) read_unit<false>(nullptr);
  read_unit<true>(blocks);
}

}  // namespace millrace::detail
