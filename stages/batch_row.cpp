#include <algorithm>
#include <cstddef>
#include <cstring>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/stages/batch_row.hpp>

namespace millrace {

BatchRow::BatchRow(const NamedTensors& batch)
    : row_(batch.map<TensorView>(detail::first_sample)), is_written_(batch.size()) {
  TensorView::operator=(row_);
}

const TensorView& BatchRow::operator[](std::string_view name) {
  const std::size_t index = row_.index_of(name);
  is_written_[index] = true;
  return row_.at(index);
}

void BatchRow::copy(std::string_view name, const void* values, std::int64_t count, DType type) {
  const TensorView& to = (*this)[name];
  const bool rounds = type == DType::f32 && (to.type == DType::bf16 || to.type == DType::f16);
  if (count != to.elements() || (type != to.type && !rounds)) {
    throw InputError(fmt::format("the sample's '{}' is {}[{}], where the batch takes {}", name,
                                 to_string(type), count, to_string(to)));
  }
  if (rounds) return cpu::loops::narrow(static_cast<const float*>(values), count, to, 0);
  std::memcpy(to.data, values, to.bytes());
}

void BatchRow::advance() {
  for (std::size_t i = 0; i < row_.size(); ++i) {
    TensorView& view = row_.at(i);
    view.data = view.as<std::byte>() + view.bytes();
    is_written_[i] = false;
  }
  data = row_.data;
}

bool BatchRow::is_used_by_name() const {
  return std::ranges::find(is_written_, true) != is_written_.end();
}

void BatchRow::expect_all_written() const {
  const auto missing = std::ranges::find(is_written_, false);
  if (missing == is_written_.end()) return;
  const std::string name = row_.name(missing - is_written_.begin());
  throw Error(fmt::format(
      "pack_sample did not write '{0}'; take a BatchRow&, and call its set(\"{0}\", ...)", name));
}

}  // namespace millrace
