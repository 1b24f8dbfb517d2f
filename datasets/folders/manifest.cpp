#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>
#include <libdeflate.h>
#include <openssl/evp.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/folders/manifest.hpp>

namespace millrace::detail {
namespace {

struct ListedFile {
  std::string_view path;
  std::int32_t label = -1;
  /// Of its size and its middle; 0 if that was not read.
  std::uint32_t checksum = 0;
};

std::uint32_t checksum_of(const std::string& path) try {
  const OpenFile file(path);
  std::array<std::byte, 4096> middle{};
  const std::int64_t count = std::min(file.size(), std::ssize(middle));
  file.read((file.size() - count) / 2, std::span(middle).first(count));
  return libdeflate_crc32(static_cast<std::uint32_t>(file.size()), middle.data(), count) | 1U;
} catch (const InputError&) {
  return 0;  // the run will skip it, or fail with the cause
}

void add_listed(std::string& list, const ListedFile& file) {
  list += fmt::format("{1}{0}{2}{0}{3}{0}", '\0', file.path, file.label, file.checksum);
}

[[noreturn]] void refuse_manifest() {
  throw InputError("the checkpoint's list of training files is damaged; use another checkpoint");
}

/// Takes the field off the front of `list`.
std::string_view next_field(std::string_view& list) {
  const std::size_t end = list.find('\0');
  if (end == std::string_view::npos) refuse_manifest();
  return std::exchange(list, list.substr(end + 1)).substr(0, end);
}

ListedFile next_listed(std::string_view& list) {
  ListedFile file{next_field(list)};
  const auto read = [&](auto& number) {
    const std::string_view digits = next_field(list);
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
  };
  read(file.label);
  read(file.checksum);
  return file;
}

unsigned char* as_octets(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

std::string zlib_base64(const std::string& plain) {
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(1), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  std::string packed(libdeflate_zlib_compress_bound(compressor.get(), plain.size()), '\0');
  packed.resize(libdeflate_zlib_compress(compressor.get(), plain.data(), plain.size(),
                                         packed.data(), packed.size()));
  std::string text((packed.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(as_octets(text), as_octets(packed), static_cast<int>(packed.size()));
  return text;
}

std::string from_zlib_base64(std::string text) {
  std::string packed(text.size(), '\0');
  if (EVP_DecodeBlock(as_octets(packed), as_octets(text), static_cast<int>(text.size())) < 0) {
    refuse_manifest();
  }
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>
      decompressor(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  for (std::string plain(8 * packed.size(), '\0');; plain.resize((2 * plain.size()) + 1)) {
    std::size_t size = 0;
    const libdeflate_result result = libdeflate_zlib_decompress(
        decompressor.get(), packed.data(), packed.size(), plain.data(), plain.size(), &size);
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE) continue;
    if (result != LIBDEFLATE_SUCCESS) refuse_manifest();
    plain.resize(size);
    return plain;
  }
}

}  // namespace

std::vector<std::string> FileChanges::gone_paths() const {
  std::vector<std::string> paths = gone;
  for (std::string& path : paths) path.insert(0, root);
  return paths;
}

std::string manifest_of(const FileList& files) {
  constexpr std::int64_t most_checksums = 4096;
  const std::int64_t stride = ((files.size() - 1) / most_checksums) + 1;
  std::string list = files.fingerprint() + '\0';
  for (std::int64_t i = 0; i < files.size(); ++i) {
    const std::string path = files.relative_path(i);
    add_listed(list,
               {path, files.label(i), i % stride == 0 ? checksum_of(files.root() + path) : 0});
  }
  return zlib_base64(list);
}

RestoredFiles restore_files(const std::shared_ptr<const FileList>& now,
                            const std::string& manifest) {
  const std::string plain = from_zlib_base64(manifest);
  std::string_view list = plain;
  const std::string fingerprint(next_field(list));
  std::unordered_map<std::string, std::int32_t> unmatched(now->size());
  for (std::int64_t i = 0; i < now->size(); ++i) unmatched[now->relative_path(i)] = now->label(i);

  FileChanges changes{now->root()};
  const auto files = std::make_shared<FileList>(now->root());
  std::string updated = fingerprint + '\0';
  while (!list.empty()) {
    ListedFile file = next_listed(list);
    const std::string path(file.path);
    const auto found = unmatched.extract(path);
    const std::uint32_t checksum =
        found && file.checksum != 0 ? checksum_of(changes.root + path) : 0;
    if (!found) {
      std::error_code absent;
      (std::filesystem::exists(changes.root + path, absent) ? changes.dropped : changes.gone)
          .push_back(path);
    } else if (found.mapped() != file.label) {
      changes.relabelled.push_back(path);
    } else if (checksum != 0 && std::exchange(file.checksum, checksum) != checksum) {
      changes.rewritten.push_back(path);
    }
    files->add_files("", {path});
    files->set_label(files->size() - 1, file.label);
    add_listed(updated, file);
  }
  for (const auto& [path, label] : unmatched) changes.added.push_back(path);
  std::ranges::sort(changes.added);
  if (!changes.keeps_places()) return {std::move(changes)};
  const bool is_whole = changes.gone.empty();
  return {std::move(changes), is_whole ? now : files, fingerprint,
          updated == plain ? manifest : zlib_base64(updated)};
}

}  // namespace millrace::detail
