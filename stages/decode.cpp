#include <cstring>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/stages/decode.hpp>

namespace millrace {

Image DecodePixels::operator()(const Record& record) const {
  if (std::ssize(record.bytes) != std::int64_t{height} * width * channels) {
    throw InputError(fmt::format("{} bytes are not an image of {}x{}x{}", record.bytes.size(),
                                 height, width, channels));
  }
  const auto* pixels = reinterpret_cast<const std::uint8_t*>(record.bytes.data());
  return {height, width, channels, {pixels, pixels + record.bytes.size()}, record.label};
}

Row DecodeRow::operator()(const Record& record) const {
  const std::size_t values = record.bytes.size() / sizeof(float);
  const bool fits_scaling =
      centers.size() == scales.size() && (scales.empty() || scales.size() + 1 == values);
  if (values < 2 || record.bytes.size() % sizeof(float) != 0 || !fits_scaling) {
    throw InputError(fmt::format("{} bytes are not a row of this table", record.bytes.size()));
  }
  Row row{std::vector<float>(values)};
  std::memcpy(row.features.data(), record.bytes.data(), record.bytes.size());
  row.target = row.features.back();
  row.features.pop_back();
  for (std::size_t i = 0; i < scales.size(); ++i) {
    row.features[i] = static_cast<float>((row.features[i] - centers[i]) / scales[i]);
  }
  return row;
}

}  // namespace millrace
