// decode_to_ppm FOLDER FILE...: writes the n-th file to FOLDER/n.ppm, or its refusal to
// FOLDER/n.txt.

#include <filesystem>
#include <span>
#include <string>

#include <millrace/base/error.hpp>
#include <millrace/datasets/image_codec.hpp>

#include "datasets/helpers.hpp"
#include "support/files.hpp"

int main(int argc, char** argv) {
  using namespace millrace;
  for (int i = 2; i < argc; ++i) {
    const std::string stem = std::filesystem::path(argv[1]) / std::to_string(i - 2);
    const std::string bytes = testing::read_text(argv[i]);
    try {
      testing::write_text(
          stem + ".ppm",
          testing::pnm(EncodedImage(std::as_bytes(std::span(bytes)), argv[i]).decode()));
    } catch (const InputError& error) {
      testing::write_text(stem + ".txt", error.what());
    }
  }
}
