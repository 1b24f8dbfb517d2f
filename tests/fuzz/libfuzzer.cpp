// fuzzer --target=NAME CORPUS_FOLDER [libFuzzer's flags] writes the target's seeds into the folder,
// and fuzzes. With files in place of the folder, it runs those. libFuzzer ignores flags with "--".

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "fuzz/target.hpp"

namespace {

const millrace::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer looks for these names
extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  const std::span arguments(*words, *count);
  for (const auto* target : millrace::fuzz::targets()) {
    if (*count > 2 && arguments[1] == "--target=" + std::string(target->name)) chosen = target;
  }
  if (chosen == nullptr) {
    std::cerr << "usage: fuzzer --target=NAME FOLDER|FILE... [FLAG...]\n";
    std::exit(2);
  }
  const std::filesystem::path corpus = arguments[2];
  if (!is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream(corpus / ("seed-" + std::to_string(++number)), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
