#include <ranges>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/training/detail/extensions.hpp>

namespace millrace::detail {

ImageData open_images_with(const TrainOptions& options, const std::string& path,
                           const ImageDataOptions& wanted) {
  const std::vector<Extension> extensions = extensions_of(options);
  for (const Extension& extension : std::views::reverse(extensions)) {
    if (!extension.open_images) continue;
    ImageData images = extension.open_images(path, wanted);
    if (images.classes.empty()) throw InputError("a plug-in opened " + path + " with no classes");
    return images;
  }
  return open_image_data(path, wanted);
}

DatasetPtr extended(const TrainOptions& options, DatasetPtr samples, Split split) {
  for (const Extension& extension : extensions_of(options)) {
    if (!samples || !extension.dataset) continue;
    samples = extension.dataset(std::move(samples), split);
    if (!samples || samples->size() < 1) throw InputError("a plug-in's data set has no samples");
  }
  return samples;
}

void extend_training(const TrainOptions& options, Data& data) {
  const std::int64_t size = data.train->size();
  data.train = extended(options, data.train, Split::train);
  if (data.train->size() != size) data.fingerprint += "/" + std::to_string(data.train->size());
}

}  // namespace millrace::detail
