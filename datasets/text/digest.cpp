#include <array>

#include <fmt/format.h>
#include <openssl/sha.h>

#include <millrace/datasets/text/digest.hpp>

namespace millrace::detail {

std::string short_digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  std::string digits;
  for (std::size_t i = 0; i < 8; ++i) digits += fmt::format("{:02x}", digest.at(i));
  return digits;
}

}  // namespace millrace::detail
