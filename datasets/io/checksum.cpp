#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <memory>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/io/checksum.hpp>

namespace millrace::detail {

bool has_checksum(const std::filesystem::path& file, const std::string& checksum) {
  const std::string algorithm = checksum.substr(0, checksum.find(':'));
  const EVP_MD* method = EVP_get_digestbyname(algorithm.c_str());
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  if (method == nullptr || !context || EVP_DigestInit_ex(context.get(), method, nullptr) != 1) {
    throw Error(fmt::format("cannot compute the checksum '{}'; write it as sha256:HEX", checksum));
  }
  std::ifstream in(file, std::ios::binary);
  std::vector<char> block(std::size_t{1} << 16U);
  while (in) {
    in.read(block.data(), std::ssize(block));
    EVP_DigestUpdate(context.get(), block.data(), in.gcount());
  }
  if (!in.eof()) return false;

  std::vector<unsigned char> digest(EVP_MD_get_size(method));
  EVP_DigestFinal_ex(context.get(), digest.data(), nullptr);
  return same_letters(fmt::format("{}:{:02x}", algorithm, fmt::join(digest, "")), checksum);
}

bool have_same_bytes(const std::filesystem::path& one, const std::filesystem::path& other) {
  std::ifstream first(one, std::ios::binary);
  std::ifstream second(other, std::ios::binary);
  using Bytes = std::istreambuf_iterator<char>;
  return first && second && std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

std::string short_digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + 8, ""));
}

}  // namespace millrace::detail
