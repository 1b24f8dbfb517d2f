#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/images/contrast.hpp>
#include <millrace/training/images/pixel_reading.hpp>

namespace millrace::detail {
namespace {

Colour parse_background(const std::string& given) {
  const std::string text = lower_case(given);
  if (text == "white") return {255, 255, 255};
  if (text == "black") return {0, 0, 0};
  if (text == "grey" || text == "gray") return {128, 128, 128};
  // A shell may take the # for a comment, so it is optional.
  const std::string digits = text.substr(text.starts_with('#') ? 1 : 0);
  if (digits.size() != 6 || digits.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw InputError("--background must be white, black, grey or '#RRGGBB', not " + excerpt(given));
  }
  Colour colour{};
  for (std::size_t i = 0; i < colour.size(); ++i) {
    std::from_chars(&digits[2 * i], &digits[2 * i] + 2, colour[i], 16);
  }
  return colour;
}

class WithPixelReading final : public Dataset {
 public:
  WithPixelReading(DatasetPtr images, PixelReading reading)
      : images_(std::move(images)), reading_(reading) {}

  std::int64_t size() const override { return images_->size(); }
  std::int32_t label(std::int64_t index) const override { return images_->label(index); }
  BlockPlace block_of(std::int64_t index) const override { return images_->block_of(index); }

  Record get(std::int64_t index) const override {
    Record record = images_->get(index);
    record.pixel_reading = reading_;
    return record;
  }

 private:
  DatasetPtr images_;
  PixelReading reading_;
};

/// Fewer of the 256 levels than this are nearly flat. 12-bit data in 16-bit files keeps 16.
constexpr int least_levels = 8;

int levels_of(const Contrast::Span& span) {
  return (span.brightest - span.darkest) * 255 / span.white;
}

struct Probe {
  Contrast contrast;
  std::int32_t label;
  std::string name;
  PixelReading reading;

  bool is_suspect() const {
    return contrast.flat_colour || contrast.is_hidden ||
           (contrast.deep && reading.range == 0 && levels_of(*contrast.deep) < least_levels);
  }
};

using Probes = std::vector<Probe>;

/// Up to 32 images, or as few as 3 if they are large and sound.
Probes probe(const Dataset& images) {
  constexpr std::int64_t enough_pixels = 4'000'000;
  // Steps of the golden ratio spread evenly, however soon they stop.
  constexpr double golden = 0.6180339887498949;
  const std::int64_t size = samples_at_hand(images);
  Probes probes;
  std::set<std::int64_t> seen;
  std::int64_t pixels = 0;
  for (int step = 0; step < 32 && std::ssize(seen) < size; ++step) {
    const auto index = static_cast<std::int64_t>(std::fmod(step * golden, 1) * size);
    if (!seen.insert(index).second) continue;
    try {
      const Record record = images.get(index);
      probes.push_back({measure_contrast(record), record.label, record.name, record.pixel_reading});
    } catch (const InputError&) {
      continue;  // the run will skip it, or fail with the cause
    }
    pixels += probes.back().contrast.pixels;
    if (probes.size() >= 3 && pixels > enough_pixels &&
        std::ranges::none_of(probes, &Probe::is_suspect)) {
      break;
    }
  }
  return probes;
}

template <class Predicate>
Probes probes_where(Probes probes, Predicate holds) {
  std::erase_if(probes, [&](const Probe& probe) { return !holds(probe.contrast); });
  return probes;
}

/// Enough to be a class of images, and not a stray file.
bool is_common(const Probes& some, const Probes& all) {
  return some.size() >= 2 && 8 * some.size() >= all.size();
}

std::string count_of(const Probes& some, const Probes& all) {
  const std::string& name = some.front().name;
  return fmt::format("{} of {} sampled images{}", some.size(), all.size(),
                     name.empty() ? "" : " (such as " + name + ")");
}

/// The one that shows most of the images.
std::string_view best_background(const Probes& all) {
  std::array<int, trial_backgrounds.size()> shown{};
  for (const Probe& probe : all) {
    for (std::size_t i = 0; i < shown.size(); ++i) shown[i] += probe.contrast.shows_on[i] ? 1 : 0;
  }
  return trial_backgrounds[std::ranges::max_element(shown) - shown.begin()].name;
}

Contrast::Span joint_span(const Probes& deep) {
  Contrast::Span joint = *deep.front().contrast.deep;
  for (const Probe& probe : deep) {
    const Contrast::Span& span = *probe.contrast.deep;
    joint = {std::min(joint.darkest, span.darkest), std::max(joint.brightest, span.brightest),
             std::max(joint.white, span.white)};
  }
  return joint;
}

std::string range_advice(const Probes& deep) {
  Contrast::Span span = joint_span(deep);
  const int given = deep.front().reading.range;
  const int white = given > 0 ? given : span.white;
  span.white = static_cast<int>(std::bit_ceil(span.brightest + 1U)) - 1;
  return fmt::format(
      "their values lie between {} and {}, and white is {}; pass --pixel-range {}{}", span.darkest,
      span.brightest, white, span.white,
      levels_of(span) < least_levels ? ", or better, save them with those values stretched" : "");
}

/// The images of the commonest flat colour.
Probes alike(const Probes& all) {
  std::map<Colour, Probes> by_colour;
  Probes most;
  for (const Probe& probe : all) {
    if (!probe.contrast.flat_colour) continue;
    Probes& same = by_colour[*probe.contrast.flat_colour];
    same.push_back(probe);
    if (same.size() > most.size()) most = same;
  }
  return most;
}

}  // namespace

void set_pixel_reading(Json& model, const ImageSourceOptions& source, const Json& saved) {
  for (const char* key : {"background", "pixel_range"}) {
    if (saved.contains(key)) model[key] = saved.at(key);
  }
  if (!source.background.empty()) model["background"] = parse_background(source.background);
  if (source.pixel_range) model["pixel_range"] = *source.pixel_range;
}

PixelReading pixel_reading_of(const Json& model) {
  PixelReading reading;
  if (model.contains("background")) reading.background = model.at("background").get<Colour>();
  if (model.contains("pixel_range")) {
    reading.range = std::clamp(model.at("pixel_range").get<int>(), 1, 65535);
  }
  return reading;
}

DatasetPtr with_pixel_reading(DatasetPtr images, const Json& model) {
  const PixelReading reading = pixel_reading_of(model);
  if (!images || (!reading.background && reading.range == 0)) return images;
  return std::make_shared<WithPixelReading>(std::move(images), reading);
}

void refuse_flat_images(const Dataset& images, const std::string& source) {
  const Probes all = probe(images);
  const auto refuse = [&](const Probes& some, const std::string& advice) {
    const bool is_flat = std::ranges::all_of(
        some, [](const Probe& probe) { return probe.contrast.flat_colour.has_value(); });
    throw InputError(fmt::format("{}: {} decode to {}one flat colour: {}", source,
                                 count_of(some, all), is_flat ? "" : "nearly ", advice));
  };
  const auto is_deep = [](const Contrast& contrast) { return contrast.deep.has_value(); };
  const auto varies = [](const Probes& deep) {
    return !deep.empty() && joint_span(deep).darkest < joint_span(deep).brightest;
  };

  const Probes hidden = probes_where(all, std::mem_fn(&Contrast::is_hidden));
  if (is_common(hidden, all)) {
    refuse(hidden, fmt::format("the picture is in their transparency; pass --background {}",
                               best_background(all)));
  }
  const Probes deep = probes_where(all, is_deep);
  if (is_common(deep, all) && deep.front().reading.range == 0 && varies(deep) &&
      levels_of(joint_span(deep)) < least_levels) {
    refuse(deep, range_advice(deep));
  }
  // A colour that only one class has can be learnt.
  const Probes flat = alike(all);
  const auto differs = [&](const Probe& probe) { return probe.label != flat.front().label; };
  if (2 * flat.size() <= all.size() || std::ranges::none_of(flat, differs)) return;
  const Probes flat_and_deep = probes_where(flat, is_deep);
  refuse(flat, varies(flat_and_deep)
                   ? range_advice(flat_and_deep)
                   : "it is the same in several classes, so there is nothing to learn; if they are "
                     "transparent or have 16 bits, pass --background or --pixel-range");
}

}  // namespace millrace::detail
