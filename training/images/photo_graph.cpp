// The graph of the `cifar` and `imagenet` apps.

#include <millrace/stages/decode_augment.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/stages/resident_batch.hpp>
#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/quantities.hpp>
#include <millrace/training/detail/tuning.hpp>
#include <millrace/training/images/photo_app.hpp>
#include <millrace/training/images/resnet_description.hpp>

namespace millrace::detail {
namespace {

std::vector<Transform> evaluation_transforms(const Json& model) {
  const Resize resize{model.at("eval_resize"),
                      interpolation_named(model.value("interpolation", ""))};
  const int size = model.at("eval_size");
  if (!model.value("crop_rounds_down", false)) return {resize, CenterCrop{size}};
  // transformers' centre crop, which may lie a pixel from torchvision's.
  return {resize, [size](const Image& image, Random& /*random*/) {
            return crop(image, {(image.height - size) / 2, (image.width - size) / 2, size, size});
          }};
}

ResidentBatcher resident_batcher(const Job& job, const BatchShape& shape,
                                 const std::vector<Transform>& fit) {
  const ImageOptions& images = job.options.images;
  const auto decode = [fit](const Record& record) {
    Random unused(0);
    return decode_image(record, fit, unused);
  };
  return {job.devices, shape, job.datasets, decode,
          CropAndFlip{static_cast<int>(images.crop_padding.value_or(0)), images.flip.value_or(0)}};
}

}  // namespace

Flow<Step> PhotoApp::wire(Graph& graph, Job job) const {
  const ImageOptions& images = job.options.images;
  job.training.model = resnet(resnet_options(job.model, job.options));
  job.training.loss = CrossEntropy{static_cast<float>(job.options.label_smoothing)};

  const int eval_size = job.model.at("eval_size");
  const auto size = static_cast<int>(images.image_size.value_or(eval_size));
  BatchShape shape =
      with_prefetch(image_batches(size, size, 3, job.sampler.share_sizes()), job.options);
  shape.evaluation_input = Shape{eval_size, eval_size, 3};

  const std::int64_t cached = bytes_of_size("--cache", images.cache);
  DecodeAugment decode{
      .training = images.image_size ? training_transforms(images) : std::vector<Transform>{},
      .evaluation = evaluation_transforms(job.model),
      .decoding = images.fast_decode ? Decoding::fast : Decoding::exact,
      .bad_samples = job.bad_samples,
      .cache = cached > 0 ? ImageCache(cached) : ImageCache()};
  call_extensions(job.options, &Extension::transforms, decode.training, decode.evaluation);

  const auto indices = graph.source(
      "sample", SampleSource(job.sampler, has_small_images() ? 128 : 8, job.run_ahead));
  const auto batches =
      job.options.data_on_device
          ? indices.then("batch", resident_batcher(job, shape, decode.evaluation))
          : indices.then("read", Reader{job.datasets, decode.bad_samples, decode.cache})
                .then("decode", decode)
                .then("batch", Batcher<Image>(job.devices, shape));
  return on_devices(graph, batches, shape, std::move(job));
}

}  // namespace millrace::detail
