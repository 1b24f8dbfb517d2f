#include <millrace/devices/backend/erased_box.hpp>
#include <millrace/stages/erasing.hpp>

namespace millrace {

Box box_to_erase(const ops::Erasing& erasing, std::uint64_t key, int height, int width) {
  const auto [top, left, rows, columns] = backend::erased_box(erasing, key, height, width);
  return {top, left, rows, columns};
}

}  // namespace millrace
