// The `mnist` app: an MLP on MNIST or one of its relatives.

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/digit_files.hpp>
#include <millrace/datasets/drawn_digits.hpp>
#include <millrace/datasets/mnist.hpp>
#include <millrace/models/mlp.hpp>
#include <millrace/stages/decode.hpp>
#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/plain_batches.hpp>
#include <millrace/training/detail/tuning.hpp>

namespace millrace::detail {
namespace {

using Images = std::shared_ptr<const ImageArray>;

constexpr const char* drawn_source = "built-in digits drawn by the program, not MNIST";

Json describe_mlp(const TrainOptions& options, const ImageArray& images, const Json& saved) {
  refuse_option(options.model != "mlp", "--model " + options.model, options);
  refuse_option(options.decimal != "auto", "--decimal", options);
  const bool standardizes = options.recipe == "adam";
  const Json input{{"mean", standardizes ? 0.1307 : 0}, {"deviation", standardizes ? 0.3081 : 1}};
  Json model{{"height", images.height()},
             {"width", images.width()},
             {"hidden", options.hidden},
             {"classes", std::max(images.classes(), 10)},
             {"input", saved.is_null() ? input : saved.at("input")}};
  if (options.reading != ReadingRules::version_1) model["upright"] = true;
  if (!options.target.empty()) model["label_column"] = options.target;
  return model;
}

/// A model that does not say `upright` has seen EMNIST's images as they are stored.
MnistOptions reading_for(const Json& model, const UseOptions& options) {
  return {.target = model.value("label_column", ""),
          .upright = model.value("upright", false),
          .decoding = {options.text.encoding, options.reading}};
}

Images checked(Images images, const Json& model, const std::string& source) {
  if (!images) return images;
  const std::string where = source + ": ";
  if (images->height() != model.at("height") || images->width() != model.at("width") ||
      images->channels() != 1) {
    throw InputError(fmt::format("{}the images are {}x{}x{}, but the model takes {}x{}x1", where,
                                 images->height(), images->width(), images->channels(),
                                 model.at("height").get<int>(), model.at("width").get<int>()));
  }
  if (images->classes() > model.at("classes")) {
    throw InputError(fmt::format("{}a label is {}, but the model's training set had only 0 to {}",
                                 where, images->classes() - 1, model.at("classes").get<int>() - 1));
  }
  return images;
}

void check_labels(const ImageArray& images, const std::string& source, ReadingRules rules) {
  std::set<std::int32_t> labels;
  for (std::int64_t i = 0; i < images.size(); ++i) labels.insert(images.label(i));
  if (labels.size() < 2 && rules != ReadingRules::version_1) {
    throw InputError(
        fmt::format("{}: every training image has the label {}; a classifier needs images of at "
                    "least two classes",
                    source, *labels.begin()));
  }
  // A stray label would otherwise pass for a data set with many classes.
  if (images.classes() <= 10 || 2 * std::ssize(labels) > images.classes()) return;
  throw InputError(
      fmt::format("{}: the training labels go up to {}, but only {} different ones "
                  "occur; the labels file is damaged, or its classes are not numbered from 0",
                  source, images.classes() - 1, labels.size()));
}

MnistPart open_digits(const std::string& source, Split split, const MnistOptions& options) {
  return source == drawn_source ? MnistPart{drawn_digits(split)}
                                : open_mnist(source, split, options);
}

/// MNIST, or drawn digits if there is no network to fetch it over.
Data default_digits() {
  try {
    return {.source = fetch_mnist().string()};
  } catch (const NoNetworkError& error) {
    return {
        .source = drawn_source,
        .warning = fmt::format("This run uses {}, so its scores are not MNIST's. Pass --data for "
                               "the real set. The cause: {}",
                               drawn_source, error.what())};
  } catch (const DownloadError& error) {
    throw InputError(std::string("there is no --data, and MNIST cannot be downloaded: ") +
                     error.what() +
                     (is_switched_on("MILLRACE_OFFLINE")
                          ? ""
                          : "; to try the program on drawn digits, set MILLRACE_OFFLINE=1"));
  }
}

class Mnist final : public App {
 public:
  TrainOptions recipe(const std::string& name) const override {
    if (name.empty() || name == "rmsprop") {
      return {.app = "mnist",
              .recipe = "rmsprop",
              .model = "mlp",
              .hidden = {64, 64},
              .epochs = 5,
              .batch_size = 100,
              .optimizer = "rmsprop",
              .lr = 1e-3,
              .monitor = "train_loss",
              .patience = 3};
    }
    if (name == "adam") {
      return {.app = "mnist",
              .recipe = "adam",
              .val_split = 5'000.0 / 60'000,
              .model = "mlp",
              .hidden = {64, 64},
              .dropout = 0.1,
              .epochs = 2,
              .batch_size = 32,
              .optimizer = "adam",
              .lr = 2e-4,
              .monitor = "val_acc"};
    }
    throw InputError("mnist has no recipe '" + name + "'; its recipes are rmsprop and adam");
  }

  std::string gpu_precision(const std::string& recipe) const override {
    return recipe == "adam" ? "fp16" : "fp32";
  }

  bool has_classes() const override { return true; }

  std::optional<ImageInput> image_input(const Job& job) const override {
    const Json& input = job.model.at("input");
    return ImageInput{{input.at("mean").get<float>()},
                      {input.at("deviation").get<float>(), 1, 1, 1}};
  }

  Flow<Step> wire(Graph& graph, Job job) const override {
    const int height = job.model.at("height");
    const int width = job.model.at("width");
    const double mean = job.model.at("input").at("mean");
    const double deviation = job.model.at("input").at("deviation");
    auto widths = job.model.at("hidden").get<std::vector<std::int64_t>>();
    widths.insert(widths.begin(), std::int64_t{height} * width);
    widths.push_back(job.model.at("classes"));
    job.training.model = mlp({.widths = widths,
                              .dropout = static_cast<float>(job.options.dropout),
                              .input_scale = static_cast<float>(1 / (255 * deviation)),
                              .input_shift = static_cast<float>(-mean / deviation)});
    job.training.loss = CrossEntropy{static_cast<float>(job.options.label_smoothing)};

    const BatchShape shape =
        with_prefetch(image_batches(height, width, 1, job.sampler.share_sizes()), job.options);
    const auto batches = plain_batches<Image>(graph, job, shape, DecodePixels{height, width});
    return on_devices(graph, batches, shape, std::move(job));
  }

  Data load(const TrainOptions& options, const Json& saved) const override {
    Data data = options.data.empty() ? default_digits() : Data{.source = options.data};
    const MnistOptions reading{.target = options.target,
                               .upright = options.reading != ReadingRules::version_1,
                               .decoding = {options.language.text.encoding, options.reading}};
    const MnistPart train = open_digits(data.source, Split::train, reading);
    if (!options.target.empty() && !train.has_columns) {
      throw InputError("--target needs a CSV file in --data");
    }
    check_labels(*train.images, data.source, options.reading);
    data.model = describe_mlp(options, *train.images, saved);
    data.fingerprint = train.images->fingerprint();
    data.train = checked(train.images, data.model, data.source);
    data.left_out = train.left_out;
    if (options.no_eval) return data;
    const MnistPart test = open_digits(data.source, Split::test, reading);
    data.test = checked(test.images, data.model, data.source);
    for (const LeftOut& more : test.left_out) {
      if (std::ranges::count(data.left_out, more) == 0) data.left_out.push_back(more);
    }
    return data;
  }

  Data placeholder(const TrainOptions& options) const override {
    const auto blank = std::make_shared<ImageArray>(28, 28, 1, std::vector<std::uint8_t>(28 * 28),
                                                    std::vector<std::int32_t>(1));
    return {.train = blank, .model = describe_mlp(options, *blank, {})};
  }

  Data load_part(const UseOptions& options, const Json& model, const std::string& source,
                 Part part) const override {
    std::string from = options.data.empty() ? source : options.data;
    if (from == downloaded_data) from = fetch_mnist().string();
    if (from == drawn_source && !options.from.empty()) notice("These are " + from + ".");
    const MnistOptions reading = reading_for(model, options);
    if (part == Part::val || part == Part::test) {
      const MnistPart test = open_digits(from, Split::test, reading);
      if (test.images) {
        return {
            .source = from, .test = checked(test.images, model, from), .left_out = test.left_out};
      }
    }
    const MnistPart train = open_digits(from, Split::train, reading);
    return {.source = from,
            .fingerprint = train.images->fingerprint(),
            .train = checked(train.images, model, from),
            .left_out = train.left_out};
  }

  DatasetPtr load_inputs(const UseOptions& options, const Json& model,
                         const std::filesystem::path& file) const override {
    const int height = model.at("height");
    const int width = model.at("width");
    if (std::error_code ignored; is_directory(file, ignored))
      return digit_folder(file, height, width);
    const auto images = read_digit_images(file, height, width, reading_for(model, options));
    std::vector<std::uint8_t> pixels;
    pixels.reserve(images.size() * height * width);
    for (const Image& image : images) {
      pixels.insert(pixels.end(), image.pixels.begin(), image.pixels.end());
    }
    return std::make_shared<ImageArray>(height, width, 1, std::move(pixels),
                                        std::vector<std::int32_t>{});
  }
};

}  // namespace

const App& mnist_app() {
  static const Mnist app;
  return app;
}

}  // namespace millrace::detail
