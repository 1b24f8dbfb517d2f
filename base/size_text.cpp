#include <string_view>

#include <fmt/format.h>

#include <millrace/base/size_text.hpp>

namespace millrace {

std::string as_size(std::int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  std::string_view units = "BKMGTPE";
  for (; amount >= 999.5; units.remove_prefix(1)) amount /= 1024;
  return fmt::format("{:.3g}{}", amount, units[0]);
}

}  // namespace millrace
