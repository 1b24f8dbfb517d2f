#include <array>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/input_file.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

std::string peek_start(const fs::path& file, std::size_t most) try {
  return read_start(file, most);
} catch (const InputError&) {
  return "";
}

std::string_view kind_of_file(std::string_view head) {
  using namespace std::string_view_literals;
  struct Signature {
    std::size_t offset;
    std::string_view bytes;
    std::string_view kind;
  };
  static constexpr auto signatures = std::to_array<Signature>({
      {0, "\x1f\x8b", "gzipped twice"},
      {0, "PK\3\4", "a zip archive or a spreadsheet"},
      {0, "\xd0\xcf\x11\xe0", "an Excel or Word document"},
      {0, "7z\xbc\xaf\x27\x1c", "a 7z archive"},
      {257, "ustar", "a tar archive"},
      {0, "version https://git-lfs", "a Git LFS pointer"},
      {0, "\x93NUMPY", "a NumPy array"},
      {0, "PAR1\x15", "a Parquet file"},
      {0, "%PDF-", "a PDF document"},
      {0, "\x89PNG", "a PNG image"},
      {0, "\xff\xd8\xff", "a JPEG image"},
      {0, "GIF8", "a GIF image"},
      {0, "II*\0"sv, "a TIFF image"},
      {0, "MM\0*"sv, "a TIFF image"},
      {8, "WEBPVP8", "a WebP image"},
      {4, "ftyp", "a HEIC or AVIF image or a video"},
  });
  if (head.empty()) return "empty";
  if (is_compressed(head)) return "a compressed file";
  for (const auto& [offset, bytes, kind] : signatures) {
    if (head.size() > offset && head.substr(offset).starts_with(bytes)) return kind;
  }
  if (head.starts_with("BM") && head.find("\0\0\0\0"sv, 6) == 6) return "a BMP image";
  const auto start = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  for (const std::string_view tag : {"<!", "<html", "<HTML", "<?xml", "<head", "<svg"}) {
    if (start != std::string_view::npos && head.substr(start).starts_with(tag)) {
      return "a web page (HTML or XML)";
    }
  }
  return {};
}

bool has_archive_name(std::string_view name) {
  const std::filesystem::path path = name;
  return same_letters(path.stem().extension().string(), ".tar") ||
         is_one_of(path.extension().string(), {".tar", ".tgz", ".tbz2", ".txz", ".zip", ".7z"});
}

fs::path unpacked_name(const fs::path& file) {
  return is_one_of(file.extension().native(), {".gz", ".bz2", ".xz", ".zst", ".zstd"})
             ? file.stem()
             : file.filename();
}

bool has_ending(const fs::path& file, std::initializer_list<std::string_view> endings) {
  return is_one_of(unpacked_name(file).extension().native(), endings);
}

bool is_named_as_json(const fs::path& file) {
  return has_ending(file, {".json", ".jsonl", ".ndjson"});
}

bool is_named_as_table(const fs::path& file) {
  return has_ending(file, {".csv", ".tsv"});
}

}  // namespace millrace::detail
