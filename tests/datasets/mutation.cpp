#include "datasets/mutation.hpp"

#include <string_view>

#include <catch2/catch_test_macros.hpp>

#include <millrace/base/error.hpp>

#include "support/files.hpp"

namespace millrace::testing {
namespace fs = std::filesystem;

const std::string& pick(const Texts& choices, Random& random) {
  return choices[random.below(choices.size())];
}

void replace_file(const fs::path& file, const std::string& content) {
  fs::remove(file);
  write_text(file, content);
}

std::string mutated(std::string bytes, Random& random) {
  static const Texts pieces{
      ",", ";",  "\t",  "\"",   "'",   "\n",       "\r",     " ",      ".",   "-",
      "#", "e9", "nan", "sep=", "=\"", "\xff\xfe", "\uFEFF", "\u00A0", {'\0'}};
  for (auto edits = 1 + random.below(4); edits > 0 && !bytes.empty(); --edits) {
    const auto at = random.below(bytes.size());
    switch (random.below(6)) {
      case 0:
        bytes.erase(at, 1 + random.below(4));
        break;
      case 1:
        bytes.insert(at, pick(pieces, random));
        break;
      case 2:
        bytes.insert(at, bytes.substr(random.below(bytes.size()), 12));
        break;
      case 3:
        bytes.resize(at);
        break;
      default:
        bytes[at] = static_cast<char>(random.next());
    }
  }
  return bytes;
}

void mutate(const Texts& originals, const fs::path& file, int rounds,
            const std::function<void(Random&)>& read) {
  int refused = 0;
  for (int seed = 0; seed < rounds; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    replace_file(file, mutated(pick(originals, random), random));
    try {
      read(random);
    } catch (const InputError& error) {
      REQUIRE(std::string_view(error.what()).find(file.string()) != std::string_view::npos);
      ++refused;
    }
  }
  CHECK(refused > 0);
  CHECK(refused < rounds);
}

}  // namespace millrace::testing
