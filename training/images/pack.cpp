#include <array>
#include <chrono>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/image_pack.hpp>
#include <millrace/datasets/store/signed_addresses.hpp>
#include <millrace/datasets/transforms.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/training/detail/announcements.hpp>
#include <millrace/training/detail/result_text.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/images/pack.hpp>
#include <millrace/training/images/pixel_reading.hpp>
#include <millrace/training/inspect.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/settings.hpp>

namespace millrace {
namespace {

using Clock = std::chrono::steady_clock;

struct PackOptions {
  std::string data, to, format = "jpeg", encoding;
  std::int64_t size = 256, quality = 90, threads = 0;
  ImageSourceOptions source;
};

Record shrunk(Record record, const PackOptions& options) {
  Image image = decode_image(record);
  const bool shrinks = options.size > 0 && std::min(image.height, image.width) > options.size;
  if (shrinks) {
    Random unused(0);
    image = Resize{static_cast<int>(options.size)}(std::move(image), unused);
  }
  if (options.format == "raw") {
    const auto raw = std::make_shared<const Image>(std::move(image));
    return {std::as_bytes(std::span(raw->pixels)),
            raw,
            record.label,
            raw->height,
            raw->width,
            raw->channels,
            std::move(record.name)};
  }
  // Encoding it again could only lose detail. It has no transparency, but may have 12 bits.
  if (!shrinks && record.channels == 0 && record.pixel_reading.range == 0 &&
      EncodedImage(record.bytes, record.name).is_jpeg()) {
    return record;
  }
  const auto file = std::make_shared<const std::vector<std::byte>>(
      encode_jpeg(image, static_cast<int>(options.quality)));
  return {.bytes = *file, .owner = file, .label = record.label, .name = std::move(record.name)};
}

/// Packs are shared, so they hold no path from outside `data`, which is absolute and normal.
std::string name_in_pack(const std::filesystem::path& name, const std::filesystem::path& data) {
  if (name.empty()) return "";
  const std::filesystem::path inside = absolute(name).lexically_normal().lexically_relative(data);
  if (*inside.begin() != "." && *inside.begin() != "..") return inside;
  return name.parent_path().filename() / name.filename();
}

Options pack_options(PackOptions& o) {
  const Options own{
      {&o.data, "--data,-d,--dataset", "PATH", "Images in any layout that train takes"},
      {&o.to, "--to,--out", "FILE", "The HDF5 file to make"},
      {&o.size,
       "--size",
       "N",
       "Shrink the short side to N; 0 to keep every size",
       {0, detail::most_side}},
      {&o.format, "--format", "jpeg|raw", "Raw is faster to read, and about ten times as large"},
      {&o.quality, "--quality", "N", "Of JPEG", {1, 100}},
      encoding_option(o.encoding),
      detail::threads_option(o.threads)};
  return joined({own, detail::bad_sample_options(o.source), image_file_options(o.source)});
}

/// After a failure there is no file.
int run_pack(PackOptions options, bool as_json) {
  options.data = detail::set_credentials_aside(options.data);
  if (options.data.empty()) throw InputError("--data must name the images to pack");
  if (options.to.empty()) throw InputError("--to must name the file to make, such as images.h5");
  detail::Json pixel_reading = detail::Json::object();
  detail::set_pixel_reading(pixel_reading, options.source);
  ImageDataOptions wanted = detail::image_data_options(
      {.source = options.source, .language = {.text = {options.encoding}}});
  wanted.pixel_reading = detail::pixel_reading_of(pixel_reading);
  ImageData data = open_image_data(options.data, wanted);
  if (data.val_is_test) data.test = std::exchange(data.val, nullptr);

  // In the order of `PackWriter::Part`.
  std::vector<DatasetPtr> parts{data.train, data.val, data.test};
  for (DatasetPtr& part : parts) part = detail::with_pixel_reading(part, pixel_reading);
  if (data.train) {
    detail::refuse_single_class(data, options.data);
    detail::refuse_flat_images(*parts[0], options.data);
  }
  PackWriter writer(options.to, data.classes);
  detail::announce_data(describe_images(data));

  SamplerOptions sampling{.batch_size = 256, .epochs = 0, .datasets = parts};
  std::int64_t total = 0;
  for (int i = 0; i < std::ssize(parts); ++i) {
    if (!parts[i]) continue;
    sampling.evaluations.push_back({.dataset = i, .size = parts[i]->size()});
    total += parts[i]->size();
  }
  const BadSamples bad = detail::bad_samples_for(options.source, total);

  const auto shrink = [&](Samples<Record> chunk) {
    for (std::size_t i = 0; i < chunk.samples.size(); ++i) {
      try {
        chunk.samples[i] = shrunk(std::move(chunk.samples[i]), options);
      } catch (const InputError& error) {
        chunk.samples[i] = bad.replace(chunk.header.share.ticket.dataset, chunk.ids[i], error);
      }
    }
    return chunk;
  };
  std::array<std::int64_t, 3> counts{};
  const auto root = std::filesystem::absolute(options.data).lexically_normal();
  auto last_notice = Clock::now();
  const auto write = [&](const Samples<Record>& chunk) {
    const auto part = chunk.header.share.ticket.dataset;
    for (Record record : chunk.samples) {
      if (record.label < 0) continue;
      record.name = name_in_pack(record.name, root);
      writer.add(static_cast<PackWriter::Part>(part), record);
      ++counts.at(part);
    }
    if (Clock::now() - last_notice < std::chrono::seconds(10)) return;
    last_notice = Clock::now();
    notice(fmt::format("Packed {} of {} images.", counts[0] + counts[1] + counts[2], total));
  };

  Graph graph;
  graph.source("sample", SampleSource(Sampler(0, sampling), 8))
      .then("read", Reader{parts, bad})
      .then("shrink", shrink, parallel)
      .sink("write", write);
  graph.run({.threads = static_cast<int>(options.threads)});
  writer.finish();

  const auto bytes = std::filesystem::file_size(options.to);
  const auto [train, val, test] = counts;
  const std::vector<std::string> skipped = bad.causes();
  const detail::Json json{{"file", options.to},
                          {"bytes", bytes},
                          {"classes", data.classes.size()},
                          {"train", train},
                          {"val", val},
                          {"test", test},
                          {"skipped_samples", skipped.size()},
                          {"skipped", skipped}};
  const std::string text = fmt::format(
      "Packed {} training{} {} validation{} images of {} classes into {} ({:.1f} MiB).\n{}", train,
      test > 0 ? "," : " and", val, test > 0 ? fmt::format(" and {} test", test) : "",
      data.classes.size(), printable(options.to), static_cast<double>(bytes) / (1 << 20),
      detail::skipped_line(skipped));
  print_output(as_json ? detail::dump_json(json, 2) + "\n" : text);
  return 0;
}

}  // namespace

Record detail::shrunk_for_pack(Record record, std::int64_t side) {
  return shrunk(std::move(record), {.size = side});
}

DatasetPtr detail::packed(const DatasetPtr& images, std::int64_t classes, std::int64_t side,
                          const std::filesystem::path& file) {
  std::vector<ImageClass> names(classes);
  for (std::int64_t i = 0; i < classes; ++i) names[i].name = std::to_string(i);
  PackWriter writer(file, names);
  Graph graph;
  graph
      .source("index",
              [&, next = std::int64_t{0}]() mutable {
                return next < images->size() ? std::optional(next++) : std::nullopt;
              })
      .then(
          "shrink", [&](std::int64_t index) { return shrunk_for_pack(images->get(index), side); },
          parallel_io)
      .sink("write", [&](const Record& record) { writer.add(PackWriter::Part::train, record); });
  graph.run();
  writer.finish();
  return open_image_data(file, {}).train;
}

Command pack_command() {
  const auto options = std::make_shared<PackOptions>();
  return {"pack", "Shrink images into one file, for faster epochs", pack_options(*options),
          [options](const Invocation& typed) { return run_pack(*options, typed.json); }};
}

}  // namespace millrace
