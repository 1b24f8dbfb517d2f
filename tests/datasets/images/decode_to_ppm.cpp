// decode_to_ppm FOLDER FILE...: writes the n-th file to FOLDER/n.ppm, or its refusal to
// FOLDER/n.txt. With `as_pillow` it goes to FOLDER/n-as-pillow.ppm or .txt.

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
    const std::string bytes = testing::read_text(argv[i]);
    for (const bool as_pillow : {false, true}) {
      const std::string stem = std::filesystem::path(argv[1]) /
                               (std::to_string(i - 2) + (as_pillow ? "-as-pillow" : ""));
      try {
        const EncodedImage file(std::as_bytes(std::span(bytes)), argv[i], Decoding::exact,
                                {.as_pillow = as_pillow});
        testing::write_text(stem + ".ppm", testing::pnm(file.decode()));
      } catch (const InputError& error) {
        testing::write_text(stem + ".txt", error.what());
      }
    }
  }
}
