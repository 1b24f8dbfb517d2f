#include <millrace/apps/detail/pixel_reading.hpp>

namespace millrace::detail {

void set_pixel_reading(Json& /*model*/, const ImageSourceOptions& /*source*/,
                       const Json& /*saved*/) {}

DatasetPtr with_pixel_reading(DatasetPtr images, const Json& /*model*/) {
  return images;
}

void refuse_flat_images(const Dataset& /*images*/, const std::string& /*source*/) {}

}  // namespace millrace::detail
