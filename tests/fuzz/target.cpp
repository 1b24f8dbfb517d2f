#include "fuzz/target.hpp"

#include <array>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>

namespace millrace::fuzz {
namespace {
namespace fs = std::filesystem;

struct InputFolder {
  InputFolder() { expect(mkdtemp(path.data()) != nullptr, "a temporary folder can be made"); }
  ~InputFolder() { fs::remove_all(path); }

  std::string path = fs::temp_directory_path() / "millrace-fuzz-XXXXXX";
};

}  // namespace

bool Target::run(std::string_view input) const {
  set_notice_handler([](const std::string&) {});
  bool taken = false;
  if (input.empty()) return taken;
  takes([&] { taken = parse(static_cast<std::uint8_t>(input[0]), input.substr(1)); });
  return taken;
}

std::span<const Target* const> targets() {
  static constexpr std::array all{&archives, &huffman, &idx,         &pickle,
                                  &csv,      &labels,  &safetensors, &tokens};
  return all;
}

std::string with_mode(unsigned mode, std::string_view bytes) {
  return little_endian(mode, 1).append(bytes);
}

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

void expect(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken promise: ") + promise);
}

bool takes(const std::function<void()>& parse) {
  try {
    parse();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

fs::path as_file(const char* name, std::string_view bytes) {
  static const InputFolder folder;
  fs::path file = fs::path(folder.path) / name;
  // Some file systems wait for the disk when a file is overwritten in place.
  fs::remove(file);
  expect((std::ofstream(file, std::ios::binary) << bytes).flush().good(), "the input is written");
  return file;
}

}  // namespace millrace::fuzz
