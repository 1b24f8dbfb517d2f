// The `mnist` app: an MLP on MNIST or one of its relatives.
#include <algorithm>
#include <set>

#include <fmt/format.h>

#include <millrace/apps/train.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/digit_files.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/drawn_digits.hpp>
#include <millrace/datasets/mnist.hpp>
#include <millrace/models/mlp.hpp>
#include <millrace/stages/decode.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/stages/resident_batch.hpp>

namespace millrace {
namespace {

constexpr const char* drawn_source = "built-in digits drawn by the program, not MNIST";

/// The model's description. Its keys are part of the checkpoint format.
struct DigitModel {
  int height = 28, width = 28;
  std::vector<std::int64_t> hidden;
  int classes = 10;
  double mean = 0, deviation = 1;
  /// A model that is not `upright` has seen EMNIST's images as they are stored.
  bool upright = true;
  std::string label_column;

  static DigitModel of(const ModelDescription& model) {
    return {model.get<int>("height"),
            model.get<int>("width"),
            model.get<std::vector<std::int64_t>>("hidden"),
            model.get<int>("classes"),
            model.get<double>("input/mean"),
            model.get<double>("input/deviation"),
            model.has("upright"),
            model.has("label_column") ? model.get<std::string>("label_column") : ""};
  }

  ModelDescription description() const {
    ModelDescription model;
    model.set("height", height);
    model.set("width", width);
    model.set("hidden", hidden);
    model.set("classes", classes);
    model.set("input/mean", mean);
    model.set("input/deviation", deviation);
    if (upright) model.set("upright", true);
    if (!label_column.empty()) model.set("label_column", label_column);
    return model;
  }

  MnistOptions reading(const TrainOptions& options) const {
    return {.target = label_column,
            .upright = upright,
            .decoding = {options.language.text.encoding, options.reading}};
  }
};

Flow<Step> wire_mnist(Graph& graph, const Run& run) {
  const TrainOptions& options = run.options();
  const DigitModel model = DigitModel::of(run.model());
  const BatchShape shape = run.sized(image_batches(model.height, model.width, 1));
  const DecodePixels decode{model.height, model.width};

  const auto indices = graph.source("sample", run.sampler(256));
  const auto batches =
      options.data_on_device
          ? indices.then("batch", ResidentBatcher(run.devices(), shape, run.datasets(), decode))
          : indices.then("read", Reader{run.datasets()})
                .then("decode", decode)
                .then("batch", Batcher<Image>(run.devices(), shape));

  std::vector<std::int64_t> widths = model.hidden;
  widths.insert(widths.begin(), std::int64_t{model.height} * model.width);
  widths.push_back(model.classes);
  const MlpOptions network{.widths = widths,
                           .dropout = static_cast<float>(options.dropout),
                           .input_scale = static_cast<float>(1 / (255 * model.deviation)),
                           .input_shift = static_cast<float>(-model.mean / model.deviation)};
  return run.data_parallel(
      batches, shape, {mlp(network), CrossEntropy{static_cast<float>(options.label_smoothing)}});
}

/// Before any image is seen.
DigitModel digit_model_for(const TrainOptions& options) {
  const bool standardizes = options.recipe == "adam";
  return {.hidden = options.hidden,
          .mean = standardizes ? 0.1307 : 0,
          .deviation = standardizes ? 0.3081 : 1,
          .upright = options.reading != ReadingRules::version_1,
          .label_column = options.target};
}

/// The part's images, if it has any, once they are seen to suit the model.
DatasetPtr fitting(const MnistPart& part, const DigitModel& model, const std::string& source) {
  const auto& images = part.images;
  if (!images) return nullptr;
  if (images->height() != model.height || images->width() != model.width ||
      images->channels() != 1) {
    throw InputError(fmt::format("{}: the images are {}x{}x{}, but the model takes {}x{}x1", source,
                                 images->height(), images->width(), images->channels(),
                                 model.height, model.width));
  }
  if (images->classes() > model.classes) {
    throw InputError(fmt::format("{}: a label is {}, but the model's training set had only 0 to {}",
                                 source, images->classes() - 1, model.classes - 1));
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

Data open_digit_data(const TrainOptions& options, const ModelDescription& saved) {
  Data data = options.data.empty() ? default_digits() : Data{.source = options.data};
  DigitModel model = digit_model_for(options);
  const MnistPart train = open_digits(data.source, Split::train, model.reading(options));
  if (!options.target.empty() && !train.has_columns)
    throw InputError("--target needs a CSV file in --data");
  check_labels(*train.images, data.source, options.reading);
  model.height = train.images->height();
  model.width = train.images->width();
  model.classes = std::max(train.images->classes(), model.classes);
  if (!saved.empty()) {
    model.mean = DigitModel::of(saved).mean;
    model.deviation = DigitModel::of(saved).deviation;
  }
  data.model = model.description();
  data.fingerprint = train.images->fingerprint();
  data.train = fitting(train, model, data.source);
  data.left_out = train.left_out;
  if (options.no_eval) return data;

  const MnistPart test = open_digits(data.source, Split::test, model.reading(options));
  data.test = fitting(test, model, data.source);
  for (const LeftOut& more : test.left_out) {
    if (std::ranges::count(data.left_out, more) == 0) data.left_out.push_back(more);
  }
  return data;
}

Data open_digit_part(const TrainOptions& options, const ModelDescription& saved,
                     const std::string& source, Part part) {
  const DigitModel model = DigitModel::of(saved);
  std::string from = options.data.empty() ? source : options.data;
  if (from == downloaded_data) from = fetch_mnist().string();
  if (from == drawn_source) notice("These are " + from + ".");
  if (part == Part::val || part == Part::test) {
    const MnistPart test = open_digits(from, Split::test, model.reading(options));
    if (test.images)
      return {.test = fitting(test, model, from), .source = from, .left_out = test.left_out};
  }
  const MnistPart train = open_digits(from, Split::train, model.reading(options));
  return {.train = fitting(train, model, from),
          .source = from,
          .fingerprint = train.images->fingerprint(),
          .left_out = train.left_out};
}

DatasetPtr open_digit_inputs(const TrainOptions& options, const ModelDescription& saved,
                             const std::filesystem::path& file) {
  const DigitModel model = DigitModel::of(saved);
  if (std::error_code ignored; is_directory(file, ignored))
    return digit_folder(file, model.height, model.width);
  std::vector<std::uint8_t> pixels;
  for (const Image& image :
       read_digit_images(file, model.height, model.width, model.reading(options))) {
    pixels.insert(pixels.end(), image.pixels.begin(), image.pixels.end());
  }
  return std::make_shared<ImageArray>(model.height, model.width, 1, std::move(pixels),
                                      std::vector<std::int32_t>{});
}

Options mnist_options(TrainOptions& options) {
  const Options model{
      {&options.hidden, "--hidden", "N,N", "The widths of the hidden layers", {1, 1 << 16}},
      dropout_option(options, "After each hidden layer")};
  const Options digits{
      {&options.target, "--target", "NAME", "The column of a CSV file that holds the label"},
      encoding_option(options.language.text.encoding),
      data_on_device_option(options)};
  return joined(
      {joined({model, classifier_options(options)}, "Model"), joined({digits}, "Digits")});
}

}  // namespace

App mnist_app() {
  return {
      .name = "mnist",
      .about = "An MLP on MNIST or one of its relatives",
      .example = "--recipe adam --hidden 256,256",
      .recipes = {{.recipe = "rmsprop",
                   .model = "mlp",
                   .hidden = {64, 64},
                   .epochs = 5,
                   .batch_size = 100,
                   .optimizer = "rmsprop",
                   .lr = 1e-3,
                   .monitor = "train_loss",
                   .patience = 3},
                  {.recipe = "adam",
                   .val_split = 5'000.0 / 60'000,
                   .model = "mlp",
                   .hidden = {64, 64},
                   .dropout = 0.1,
                   .epochs = 2,
                   .batch_size = 32,
                   .optimizer = "adam",
                   .lr = 2e-4,
                   .gpu_precision = "fp16",
                   .monitor = "val_acc"}},
      .options = mnist_options,
      .data = {open_digit_data, open_digit_part, open_digit_inputs,
               [](const TrainOptions& options) { return digit_model_for(options).description(); }},
      .wire = wire_mnist,
      .eval_batch_size = [](const Devices&, std::int64_t) { return 1000; },
      .image_input =
          [](const Run& run) {
            const DigitModel model = DigitModel::of(run.model());
            return ImageInput{{static_cast<float>(model.mean)},
                              {static_cast<float>(model.deviation), 1, 1, 1}};
          }};
}

}  // namespace millrace
