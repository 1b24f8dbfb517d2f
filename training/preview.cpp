#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/models/detail/mixer.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/preview.hpp>
#include <millrace/training/profile/normalizer.hpp>

namespace millrace {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t most_images = 1024;
constexpr int gap = 2;

// A PNG text chunk, with its length and checksum. It marks the files that a preview may replace.
constexpr std::string_view maker_chunk{"\0\0\0\x11tEXtSoftware\0Millrace\x5c\xd1\x33\x83", 29};
constexpr std::size_t png_header_bytes = 33;

bool starts_as_preview(std::string_view start) {
  return start.find(maker_chunk) == png_header_bytes;
}

fs::path file_for(const std::string& to, const fs::path& out) {
  if (to.empty() && out.extension() == ".png") return out;
  if (to.empty()) {
    fs::path file = out / "preview.png";
    for (int i = 2; exists(symlink_status(file)); ++i)
      file = out / fmt::format("preview-{}.png", i);
    return file;
  }
  if (fs::path(to).extension() == ".png") return to;
  throw InputError("--to must name a file that ends in .png, not '" + to + "'");
}

/// Pair i as step i + 1 mixes its pairs, so that the sheet shows many draws.
void mix_pairs(std::span<float> values, const Shape& shape, std::span<const std::int32_t> classes,
               const Training& training) {
  const std::int64_t each = shape.with(0, 1).elements();
  for (std::int64_t first = 0; first + 1 < shape[0]; first += 2) {
    if (std::min(classes[first], classes[first + 1]) < 0) continue;
    const detail::Mix mix =
        detail::draw_mix(training.mixing, training.seed, (first / 2) + 1, shape[1], shape[2]);
    for (std::int64_t i = 0; i < each; ++i) {
      float& one = values[(first * each) + i];
      float& other = values[((first + 1) * each) + i];
      const std::int64_t pixel = i / shape[3];
      const float change = mix.at(pixel / shape[2], pixel % shape[2]) * (other - one);
      one += change;
      other -= change;
    }
  }
}

/// `values` is [images, height, width, channels].
Image contact_sheet(std::span<const float> values, const Shape& shape, int columns,
                    const ImageInput& input) {
  const auto rows = static_cast<int>((shape[0] + columns - 1) / columns);
  const auto height = static_cast<int>(shape[1]);
  const auto width = static_cast<int>(shape[2]);
  Image sheet{(rows * (height + gap)) + gap, (columns * (width + gap)) + gap,
              static_cast<int>(shape[3])};
  sheet.pixels.assign(std::int64_t{sheet.height} * sheet.width * sheet.channels, 255);
  const float* value = values.data();
  for (std::int64_t image = 0; image < shape[0]; ++image) {
    for (int y = 0; y < height; ++y) {
      const std::int64_t top = (image / columns * (height + gap)) + gap;
      const std::int64_t left = (image % columns * (width + gap)) + gap;
      std::uint8_t* line = &sheet.pixels[(((top + y) * sheet.width) + left) * sheet.channels];
      for (int i = 0; i < width * sheet.channels; ++i) {
        const int channel = i % sheet.channels;
        const float level = (*value++ * input.deviation.at(channel)) + input.mean.at(channel);
        line[i] = static_cast<std::uint8_t>(std::lround(255 * std::clamp(level, 0.0F, 1.0F)));
      }
    }
  }
  return sheet;
}

}  // namespace

Preview preview(const App& app, const TrainOptions& options, const PreviewOptions& previewing) {
  if (previewing.count < 1 || previewing.count > most_images) {
    throw InputError(
        fmt::format("--count must be from 1 to {}, not {}", most_images, previewing.count));
  }
  const fs::path file = file_for(previewing.to, options.out);
  const auto claim = detail::claim_output(file, starts_as_preview, "an earlier preview", "--to");
  if (!app.image_input) throw InputError("the " + app.name + " app has no images to preview");
  TrainOptions unevaluated = options;
  unevaluated.no_eval = true;
  Run::State run(app, unevaluated, detail::Purpose::look);
  // Neither the order nor a sample's augmentation depends on the batch size.
  run.plan_training({.batch_size = previewing.count,
                     .seed = options.seed,
                     .max_steps = 1,
                     .keeps_pairs = true,
                     .repeats = static_cast<int>(run.options.images.aug_repeats.value_or(1))});
  const ImageInput input = app.image_input(Run(run));

  Graph graph;
  run.wire(graph);
  Batch batch;
  graph.cut_after<Batch>("batch").sink("keep", [&](const Batch& made) {
    if (made.share.rows > 0) batch = made;
  });
  run.execute(graph);

  detail::Normalizer normalize(run.devices, input, batch.share.rows);
  const TensorView normalized = normalize(batch);
  std::vector<float> values(normalized.shape.elements());
  run.devices[0]->download(normalized, values.data());
  if (run.training.mixing) {
    mix_pairs(values, normalized.shape, batch.targets.span<const std::int32_t>(), run.training);
  }

  const auto columns = static_cast<int>(std::ceil(std::sqrt(batch.share.rows)));
  const std::vector<std::byte> png =
      encode_png(contact_sheet(values, normalized.shape, columns, input));
  if (file.has_parent_path()) fs::create_directories(file.parent_path());
  write_text_file(file, std::string(reinterpret_cast<const char*>(png.data()), png.size())
                            .insert(png_header_bytes, maker_chunk));

  Preview result{file.string(), columns};
  const std::vector<ImageClass> classes = run.model.classes();
  for (const std::int32_t label : batch.targets.span<std::int32_t>()) {
    result.labels.push_back(label < 0 ? "" : classes.at(label).name);
  }
  return result;
}

std::string to_json(const Preview& preview) {
  const detail::Json json{
      {"file", preview.file}, {"columns", preview.columns}, {"labels", preview.labels}};
  return detail::dump_json(json, 2) + "\n";
}

std::string to_text(const Preview& preview) {
  std::string text = fmt::format("Wrote {} samples to {}. Their labels:", preview.labels.size(),
                                 printable(preview.file));
  for (std::int64_t i = 0; i < std::ssize(preview.labels); ++i) {
    text += (i % preview.columns == 0 ? "\n" : "  ") +
            (preview.labels[i].empty() ? "-" : printable(preview.labels[i]));
  }
  return text + "\n";
}

}  // namespace millrace
