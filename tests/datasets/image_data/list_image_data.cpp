// list_image_data DATA [PACK]: prints the classes and records of DATA, and packs them if asked.

#include <exception>
#include <iostream>
#include <optional>

#include <fmt/format.h>
#include <zlib.h>

#include <millrace/datasets/image_pack.hpp>

int main(int count, char** arguments) try {
  using namespace millrace;
  if (count < 2) return 1;
  const ImageData data = open_image_data(arguments[1]);
  std::optional<PackWriter> pack;
  if (count > 2) pack.emplace(arguments[2], data.classes);
  for (const auto& one : data.classes) std::cout << "class " << one.name << '\n';
  for (const bool trains : {true, false}) {
    const DatasetPtr& part = trains ? data.train : data.val;
    for (std::int64_t i = 0; part && i < part->size(); ++i) {
      const Record record = part->get(i);
      const auto* bytes = reinterpret_cast<const Bytef*>(record.bytes.data());
      std::cout << fmt::format("{} {} {}x{}x{} {}\n", trains ? "train" : "val", record.label,
                               record.height, record.width, record.channels,
                               crc32_z(0, bytes, record.bytes.size()));
      if (pack) pack->add(trains ? PackWriter::Part::train : PackWriter::Part::val, record);
    }
  }
  if (pack) pack->finish();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
