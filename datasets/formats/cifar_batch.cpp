#include <limits>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/formats/cifar_batch.hpp>
#include <millrace/datasets/formats/pickle.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;
using Kind = PickleValue::Kind;
using Extents = std::vector<std::int64_t>;

constexpr std::int64_t plane = cifar_side * cifar_side;
constexpr std::int64_t image_bytes = plane * cifar_channels;

/// The bytes from one to the next of each.
struct Strides {
  std::int64_t image, row, column, channel;
};

Bytes channels_last(std::string_view stored, std::int64_t count, Strides strides) {
  Bytes pixels(count * image_bytes);
  std::uint8_t* out = pixels.data();
  for (std::int64_t image = 0; image < count; ++image) {
    for (int row = 0; row < cifar_side; ++row) {
      const char* in = stored.data() + (image * strides.image) + (row * strides.row);
      for (int column = 0; column < cifar_side; ++column, in += strides.column) {
        for (int channel = 0; channel < cifar_channels; ++channel) {
          *out++ = in[channel * strides.channel];
        }
      }
    }
  }
  return pixels;
}

Strides strides_of(const PickleValue& data, const fs::path& file) {
  const auto rank = data.items.size();
  Extents extents(rank);
  Extents steps(rank);
  for (std::size_t i = 0; i < rank; ++i) extents[i] = data.items[i]->number;
  if (data.kind == Kind::array && data.type == 'u' && data.number == 1 && rank > 0 &&
      !data.text.empty()) {
    std::int64_t step = 1;
    for (std::size_t i = 0; i < rank; ++i) {
      const std::size_t axis = data.column_major ? i : rank - 1 - i;
      steps[axis] = step;
      step *= extents[axis];
    }
    if (extents == Extents{extents[0], image_bytes}) {
      return {steps[0], cifar_side * steps[1], steps[1], plane * steps[1]};
    }
    if (extents == Extents{extents[0], cifar_channels, cifar_side, cifar_side}) {
      return {steps[0], steps[2], steps[3], steps[1]};
    }
    if (extents == Extents{extents[0], cifar_side, cifar_side, cifar_channels}) {
      return {steps[0], steps[1], steps[2], steps[3]};
    }
  }
  refuse(file, "its 'data' holds no CIFAR images; save a uint8 array of shape (count, 3072)");
}

const PickleValue& entry(const Pickle& pickle, std::string_view key, std::string_view other_key,
                         const fs::path& file) {
  const PickleValue* value = pickle.root().find(key);
  if (value == nullptr) value = pickle.root().find(other_key);
  if (value == nullptr) {
    refuse(file, "is a pickle with no entry '{}'; check that no files were swapped or renamed",
           other_key);
  }
  return *value;
}

std::vector<std::int32_t> labels_in(const PickleValue& stored, std::int64_t count,
                                    const fs::path& file) {
  const bool is_array = stored.kind == Kind::array && (stored.type == 'i' || stored.type == 'u');
  if (!is_array && stored.kind != Kind::list) {
    refuse(file, "its labels are not integers; save them as a list or an array of integers");
  }
  const std::int64_t found =
      is_array ? std::ssize(stored.text) / stored.number : std::ssize(stored.items);
  if (found != count) {
    refuse(file, "holds {} labels for {} images; save one for each", found, count);
  }
  std::vector<std::int32_t> labels(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t label = is_array ? stored.element(i) : stored.items[i]->number;
    if ((!is_array && stored.items[i]->kind != Kind::integer) || label < 0 ||
        label > std::numeric_limits<std::int32_t>::max()) {
      refuse(file, "the label of image {} is no class; save integers from 0", i);
    }
    labels[i] = static_cast<std::int32_t>(label);
  }
  return labels;
}

}  // namespace

CifarBatch read_binary_batch(std::string_view bytes, int label_bytes, const fs::path& file) {
  const std::int64_t record = label_bytes + image_bytes;
  const std::int64_t count = std::ssize(bytes) / record;
  if (count == 0 || std::ssize(bytes) % record != 0) {
    const std::string_view kind = kind_of_file(bytes.substr(0, 512));
    refuse(file, "{}; download or copy the file again",
           !kind.empty() ? fmt::format("is {}, not a CIFAR batch", kind)
                         : fmt::format("ends early: {} bytes are not whole records of {}",
                                       bytes.size(), record));
  }
  CifarBatch batch{
      .pixels = channels_last(bytes.substr(label_bytes), count, {record, cifar_side, 1, plane})};
  for (std::int64_t i = 0; i < count; ++i) {
    batch.labels.push_back(static_cast<std::uint8_t>(bytes[(i * record) + label_bytes - 1]));
  }
  return batch;
}

CifarBatch read_python_batch(std::string_view bytes, const fs::path& file) {
  const Pickle pickle(bytes, file);
  const PickleValue& data = entry(pickle, "data", "data", file);
  const Strides strides = strides_of(data, file);
  const std::int64_t count = data.items[0]->number;
  return {.pixels = channels_last(data.text, count, strides),
          .labels = labels_in(entry(pickle, "fine_labels", "labels", file), count, file)};
}

std::vector<ImageClass> read_cifar_names(std::string_view bytes, const fs::path& file,
                                         const TextDecoding& decoding) {
  constexpr std::size_t max_name_bytes = 255;
  std::vector<ImageClass> classes;
  const auto add = [&](std::string_view name) {
    if (name.empty() || name.size() > max_name_bytes) {
      refuse(file, "class {} has no usable name; download or save the file again", classes.size());
    }
    classes.push_back({.name = name_as_text(name, file, decoding)});
  };
  if (file.extension() == ".txt") {
    const std::string text = to_utf8(bytes, file, decoding);
    CsvReader lines(text, '\n');
    for (CsvRow row; lines.next(row);) add(row.cells[0]);
  } else {
    const Pickle pickle(bytes, file);
    for (const auto* name : entry(pickle, "fine_label_names", "label_names", file).items) {
      add(name->kind == Kind::text ? name->text : "");
    }
  }
  if (classes.empty()) refuse(file, "names no classes; download or copy the file again");
  return classes;
}

}  // namespace millrace::detail
