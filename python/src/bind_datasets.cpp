#include <algorithm>
#include <chrono>
#include <future>
#include <stop_token>
#include <string_view>
#include <thread>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/sample_order.hpp>
#include <millrace/datasets/stop.hpp>
#include <millrace/datasets/text_data.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/text.hpp>

#include "bindings.hpp"

namespace millrace::python {
namespace {

using namespace nb::literals;

/// The files of an `ImageFolder`. Python keeps their labels.
class PathList final : public Dataset {
 public:
  /// Each sample starts with its path.
  explicit PathList(const nb::iterable& samples) {
    for (const nb::handle sample : samples) {
      paths_ += bytes_of(sample[0]);
      ends_.push_back(paths_.size());
    }
  }

  std::int64_t size() const override { return std::ssize(ends_) - 1; }
  Record get(std::int64_t index) const override {
    Record record =
        read_image_file(paths_.substr(ends_.at(index), ends_.at(index + 1) - ends_[index]));
    record.pixel_reading.as_pillow = true;
    return record;
  }
  std::size_t hash() const { return std::hash<std::string>()(paths_); }

 private:
  std::string paths_;
  std::vector<std::size_t> ends_{0};
};

/// [count, height, width, channels] bytes, which Python keeps alive.
class PixelArray final : public Dataset {
 public:
  explicit PixelArray(const Input<std::uint8_t>& pixels)
      : bytes_(std::as_bytes(std::span(pixels.data(), pixels.size()))),
        size_(static_cast<std::int64_t>(pixels.shape(0))),
        sizes_{.height = static_cast<int>(pixels.shape(1)),
               .width = static_cast<int>(pixels.shape(2)),
               .channels = static_cast<int>(pixels.shape(3)),
               .pixel_reading = {.keeps_grey = true}} {}

  std::int64_t size() const override { return size_; }
  Record get(std::int64_t index) const override {
    Record record = sizes_;
    record.bytes = bytes_.subspan(bytes_.size() / size_ * index, bytes_.size() / size_);
    return record;
  }

 private:
  std::span<const std::byte> bytes_;
  std::int64_t size_;
  Record sizes_;
};

/// As the apps open it, with the same checks. That may take hours, so another thread does it, and
/// this one runs Python's signal handlers.
Data open_data(const DataSource& source, const TrainOptions& options) {
  const nb::gil_scoped_release unlocked;
  std::packaged_task open([&](const std::stop_token& stop) {
    stop_this_thread_on(stop);
    return source.open(options, {});
  });
  std::future<Data> opened = open.get_future();
  const std::jthread opener(std::move(open));
  while (opened.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  Data data = opened.get();
  for (const auto& [what, count, why] : data.left_out)
    notice(fmt::format("millrace: left out {} ({}): {}", what, count, why));
  return data;
}

Data open_images(nb::handle path, bool wants_val, nb::handle classes, nb::handle labels,
                 std::string label_column, nb::handle val_labels,
                 std::optional<std::string> class_order, std::string background,
                 std::optional<std::int64_t> pixel_range, std::string encoding,
                 std::string shard_cache) {
  const DataSource source = image_source({.needs_training_set = !wants_val});
  return open_data(source, {.app = "imagenet",
                            .data = bytes_of(path),
                            .source = {.classes = bytes_of(classes),
                                       .val_labels = bytes_of(val_labels),
                                       .labels = bytes_of(labels),
                                       .label_column = std::move(label_column),
                                       .class_order = std::move(class_order),
                                       .background = std::move(background),
                                       .pixel_range = pixel_range,
                                       .shard_cache = std::move(shard_cache)},
                            .language = {.text = {.encoding = std::move(encoding)}},
                            .no_eval = !wants_val});
}

Data open_tokens(nb::handle path, int context, double val_split, nb::handle tokenizer,
                 std::string encoding, bool dialogues, std::string text_field) {
  return open_data(gpt2_text_source({}),
                   {.app = "gpt2",
                    .data = bytes_of(path),
                    .val_split = val_split,
                    .language = {.tokenizer = bytes_of(tokenizer),
                                 .text = {std::move(encoding), dialogues, std::move(text_field)},
                                 .context = context},
                    .model = "nano"});
}

void bind_opened_data(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def("encode",
           [](const Tokenizer& self, const std::string& text) { return self.encode(text); })
      .def("decode", [](const Tokenizer& self, const std::vector<std::int32_t>& ids) {
        const std::string text = self.decode(ids);
        return nb::bytes(text.data(), text.size());
      });
  nb::class_<Data>(module, "Data")
      .def_prop_ro("source", [](const Data& data) { return text_of(data.source); })
      .def("parts",
           [](const Data& data) {
             nb::dict parts;
             if (data.train) parts["train"] = DatasetHandle{data.train};
             if (data.val) parts["val"] = DatasetHandle{data.val};
             if (data.test) parts["test"] = DatasetHandle{data.test};
             return parts;
           })
      .def("classes",
           [](const Data& data) {
             nb::list names;
             for (const ImageClass& one : data.model.classes()) names.append(text_of(one.name));
             return names;
           })
      .def("vocabulary", [](const Data& data) { return data.model.get<int>("vocabulary"); })
      .def("tokenizer", [](const Data& data) -> std::optional<Tokenizer> {
        const auto text = data.model.get<std::string>("tokenizer");
        if (text.empty()) return std::nullopt;
        return Tokenizer::from_text(text, data.source);
      });
  module.def("open_images", open_images, "path"_a, "wants_val"_a, "classes"_a, "labels"_a,
             "label_column"_a, "val_labels"_a, "class_order"_a.none(), "background"_a,
             "pixel_range"_a.none(), "encoding"_a, "shard_cache"_a);
  module.def("open_tokens", open_tokens);
}

}  // namespace

void bind_datasets(nb::module_& module) {
  nb::class_<DatasetHandle>(module, "Dataset")
      .def("__len__", [](const DatasetHandle& self) { return self.dataset->size(); })
      .def("labels",
           [](const DatasetHandle& self) {
             std::vector<std::int64_t> labels(self.dataset->size());
             for (std::int64_t i = 0; i < std::ssize(labels); ++i)
               labels[i] = self.dataset->label(i);
             return array_of(std::move(labels));
           })
      .def("subset",
           [](const DatasetHandle& self, const Input<std::int64_t>& indices) {
             return DatasetHandle{
                 subset(self.dataset, {indices.data(), indices.data() + indices.size()})};
           })
      .def("window_and_layout",
           [](const DatasetHandle& self, std::int64_t wanted) {
             const BlockTotals totals = block_totals(*self.dataset);
             return std::pair(
                 totals.store != nullptr ? totals.checked_window(wanted) : self.dataset->size(),
                 fmt::format("{:016x}", totals.layout));
           })
      .def("exceeds_cache",
           [](const DatasetHandle& self) { return block_totals(*self.dataset).exceeds_cache(); })
      .def("shuffled",
           [](const DatasetHandle& self, std::int64_t window, std::uint64_t seed,
              std::int64_t epoch) {
             SampleOrder order(self.dataset->size(), seed);
             order.use_window(self.dataset, window);
             return array_of(order.at(epoch + 1, 0, self.dataset->size()));
           })
      .def("name", [](const DatasetHandle& self,
                      std::int64_t index) { return text_of(self.dataset->get(index).name); })
      .def("image",
           [](const DatasetHandle& self, std::int64_t index) {
             return array_of(decode_image(self.dataset->get(index)));
           })
      .def("tokens", [](const DatasetHandle& self, std::int64_t index) {
        TokenSample sample = token_sample(self.dataset->get(index));
        return std::pair(array_of(std::move(sample.ids)), array_of(std::move(sample.targets)));
      });
  module.def("path_list", [](const nb::iterable& samples) {
    const auto paths = std::make_shared<PathList>(samples);
    return std::pair(DatasetHandle{paths}, paths->hash());
  });
  module.def(
      "pixel_array",
      [](const Input<std::uint8_t>& pixels) {
        return DatasetHandle{std::make_shared<PixelArray>(pixels)};
      },
      "pixels"_a.noconvert(), nb::keep_alive<0, 1>());
  module.def("shuffled", [](std::int64_t size, std::uint64_t seed, std::int64_t epoch) {
    return array_of(SampleOrder(size, seed).at(epoch + 1, 0, size));
  });
  bind_opened_data(module);
}

}  // namespace millrace::python
