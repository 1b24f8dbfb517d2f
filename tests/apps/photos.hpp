#pragma once

#include <string>

#include <fmt/format.h>

#include <millrace/datasets/image_codec.hpp>
#include <millrace/devices/random.hpp>

#include "apps/program.hpp"

namespace millrace::testing {

/// A small model on small crops of the folder that `Photos` writes.
inline const std::string tiny_imagenet =
    "imagenet -d photos --width 4 --image-size 32 --eval-size 32 -b 8 --lr 0.05 --warmup 0";

/// The program, beside photos/train and photos/val with 6 and 2 images of each of three classes.
class Photos {
 protected:
  Photos() {
    for (int kind = 0; kind < 3; ++kind) {
      for (int i = 0; i < 8; ++i) {
        write(fmt::format("photos/{}/{}/{}.jpg", i < 6 ? "train" : "val", names.at(kind), i),
              encode_jpeg(photo(kind, i), 90));
      }
    }
  }

  /// Noise in which one colour stands out.
  static Image photo(int colour, int number) {
    Image image{44 + number, 60 - number, 3};
    Random random((100 * colour) + number);
    for (int i = 0; i < 3 * image.height * image.width; ++i) {
      image.pixels.push_back(
          static_cast<std::uint8_t>(random.below(100) + (i % 3 == colour ? 150 : 0)));
    }
    return image;
  }

  void write(const std::string& name, const std::vector<std::byte>& bytes) const {
    write_text(millrace_ / name, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }

  static constexpr std::array names{"=red", "grün", "sky blue"};
  Program millrace_;
};

}  // namespace millrace::testing
