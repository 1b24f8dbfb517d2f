#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <future>
#include <memory>
#include <mutex>
#include <numbers>
#include <thread>

#include <fmt/format.h>

#include <millrace/base/detail/thread_time.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/datasets/image_codec.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/images/image_cures.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/images/pack.hpp>
#include <millrace/training/verdict/suggestions.hpp>

namespace millrace::detail {
namespace {

/// Sums over the images that were timed.
struct DecodeTimes {
  /// CPU seconds to decode and transform: as the run does, with the other `Decoding`, with no
  /// augmentation, from a cache, from a pack, and from a pack's cache.
  double present = 0, other = 0, unaugmented = 0, cached = 0, packed = 0, packed_cached = 0;
  double images = 0, encoded = 0;
  double file_bytes = 0, decoded_bytes = 0, packed_bytes = 0, packed_decoded_bytes = 0;
};

class ImageAdviser : public std::enable_shared_from_this<ImageAdviser> {
 public:
  ImageAdviser(const Run::State& run, std::vector<Transform> training)
      : samples_(run.data.train),
        count_(run.data.samples()),
        source_(run.data.source),
        images_(run.options.images),
        cache_(cache_bytes(run.asked.images)),
        most_cached_(2 * usual_memory_budget(run)),
        largest_image_(
            (run.running.memory_budget > 0 ? run.running.memory_budget : usual_memory_budget(run)) /
            8),
        repeats_(run.options.epochs > 1),
        training_(std::move(training)),
        plain_(training_),
        is_cut_short_(run.is_cut_short) {
    std::erase_if(plain_, [](const Transform& one) {
      return one.target<AutoAugment>() != nullptr || one.target<TrivialAugmentWide>() != nullptr;
    });
    // A pack holds its labels, and the command would still name those of the files.
    TrainOptions asked = run.asked;
    const auto is_given = [&](const Option& option) { return asked.given.contains(option.key()); };
    can_pack_ = run.data.listing && run.data.listing->files && !run.start.resumes &&
                asked.val_data.empty() && asked.source.on_bad_sample == "fail" &&
                std::ranges::none_of(image_file_options(asked.source), is_given);
  }

  std::vector<Cure> cures() {
    std::call_once(is_timed_, [&] { times_ = times_in_time(); });
    std::vector<Cure> cures;
    if (times_.images == 0) return cures;
    const double held = times_.encoded > 0 ? share_held(cache_, times_.decoded_bytes) : 0;
    const double now = (held * times_.cached) + ((1 - held) * times_.present);
    if (plain_.size() < training_.size()) {
      cures.push_back({"Augment with crops and flips only",
                       {"--augment", "none"},
                       now / std::max(now - (times_.present - times_.unaugmented), now / 20)});
    }
    if (times_.encoded == 0) return cures;
    if (cache_ == 0 && !images_.fast_decode)
      cures.push_back(
          {"Decode JPEG files faster, and not exactly", {"--fast-decode"}, now / times_.other});
    if (repeats_ && held < 1) cures.push_back(larger_cache(held, now));
    if (can_pack_) cures.push_back(pack(now));
    return cures;
  }

 private:
  /// No time-out watches these reads, so one that blocks is left behind.
  DecodeTimes times_in_time() const {
    std::packaged_task task([self = shared_from_this()] { return self->time_images(); });
    std::future<DecodeTimes> times = task.get_future();
    std::thread thread(std::move(task));
    if (times.wait_for(std::chrono::seconds(10)) == std::future_status::timeout) {
      thread.detach();
      return {};
    }
    thread.join();
    return times.get();
  }

  DecodeTimes time_images() const {
    DecodeTimes times;
    const auto end = thread_time() + std::chrono::milliseconds(600);
    const auto wall_end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    const auto size = static_cast<double>(samples_at_hand(*samples_));
    Random order(0);
    for (int i = 0; i < 256 && thread_time() < end && std::chrono::steady_clock::now() < wall_end;
         ++i) {
      if (*is_cut_short_) break;
      // Steps of the golden ratio cover the set evenly, wherever they end.
      const double place = std::fmod(i * std::numbers::phi, 1);
      try {
        times = with_image(times, samples_->get(static_cast<std::int64_t>(place * size)),
                           order.fork(i));
      } catch (const std::exception&) {
        continue;  // the run itself reports bad samples
      }
    }
    return times;
  }

  DecodeTimes with_image(DecodeTimes sums, const Record& record, const Random& random) const {
    const auto time = [&](const Record& form, const std::vector<Transform>& transforms,
                          Decoding decoding) {
      Random same = random;
      const auto start = thread_time();
      decode_image(form, transforms, same, decoding);
      return std::chrono::duration<double>(thread_time() - start).count();
    };
    const Decoding decoding = images_.fast_decode ? Decoding::fast : Decoding::exact;

    const auto time_as_given = [&] {
      sums.present += time(record, training_, decoding);
      sums.unaugmented += time(record, plain_, decoding);
      ++sums.images;
    };
    if (record.channels > 0) {
      time(record, training_, decoding);  // or only the first way would find it cold
      time_as_given();
    } else {
      const EncodedImage file(record.bytes, record.name);
      if (std::int64_t{3} * file.height() * file.width() > largest_image_) return sums;
      const Record packed = shrunk_for_pack(record, pack_side_for(images_));
      const Record raw = ImageCache(2 * largest_image_).keep(0, 0, record);
      const Record packed_raw = ImageCache(2 * largest_image_).keep(0, 0, packed);
      sums.packed += time(packed, training_, decoding);
      sums.other += time(record, training_, images_.fast_decode ? Decoding::exact : Decoding::fast);
      time_as_given();
      // Last, since a cache is read from memory, not from where decoding has just left it.
      sums.cached += time(raw, training_, Decoding::exact);
      sums.packed_cached += time(packed_raw, training_, Decoding::exact);
      ++sums.encoded;
      sums.file_bytes += static_cast<double>(record.bytes.size());
      sums.decoded_bytes += static_cast<double>(raw.bytes.size());
      sums.packed_bytes += static_cast<double>(packed.bytes.size());
      sums.packed_decoded_bytes += static_cast<double>(packed_raw.bytes.size());
    }
    return sums;
  }

  /// Of the whole set, from a sum over the images that were timed.
  double in_all(double bytes) const { return bytes / times_.encoded * static_cast<double>(count_); }

  double share_held(std::int64_t cache, double decoded_bytes) const {
    return std::min(static_cast<double>(cache) / in_all(decoded_bytes), 1.0);
  }

  Cure larger_cache(double held, double now) const {
    // The size is only a limit, and a few large images can make the estimate low.
    const auto size = std::min(static_cast<std::int64_t>(std::bit_ceil(
                                   static_cast<std::uint64_t>(1.5 * in_all(times_.decoded_bytes)))),
                               most_cached_);
    const double later = share_held(size, times_.decoded_bytes);
    const double uncached = images_.fast_decode ? times_.other : times_.present;
    Cure cure{later == 1 ? "Keep the decoded images in memory after the first epoch"
                         : fmt::format(
                               "Keep {:.0f}% of the decoded images in memory after the first epoch",
                               100 * later),
              {"--cache", as_size(size)},
              now / ((later * times_.cached) + ((1 - later) * uncached)),
              (1 - held) / std::max(1 - later, 0.05)};
    if (images_.fast_decode) cure.arguments.emplace_back("--fast-decode=false");
    return cure;
  }

  Cure pack(double now) const {
    const std::filesystem::path folder =
        std::filesystem::path(source_ + "/").lexically_normal().parent_path();
    const std::string file = unused_path("./" + folder.filename().string(), ".h5");
    const double held = share_held(cache_, times_.packed_decoded_bytes);
    return {.text = "Shrink the images once, into one file",
            .arguments = {"--data", file},
            .speed_up = now / ((held * times_.packed_cached) + ((1 - held) * times_.packed)),
            .input_speed_up = times_.file_bytes / times_.packed_bytes,
            .changes_results = true,
            .preparation = {"pack", "--data", source_, "--size",
                            std::to_string(pack_side_for(images_)), "--to", file}};
  }

  DatasetPtr samples_;
  std::int64_t count_;
  std::string source_;
  ImageOptions images_;
  std::int64_t cache_, most_cached_, largest_image_;
  bool repeats_, can_pack_ = false;
  std::vector<Transform> training_, plain_;
  std::shared_ptr<const std::atomic<bool>> is_cut_short_;
  std::once_flag is_timed_;
  DecodeTimes times_;
};

}  // namespace

std::function<std::vector<Cure>()> image_cures(const Run::State& run,
                                               std::vector<Transform> training) {
  // A plug-in's data set may have a state, which reading would change.
  if (!run.data.trained) return nullptr;
  return [adviser = std::make_shared<ImageAdviser>(run, std::move(training))] {
    return adviser->cures();
  };
}

std::int64_t pack_side_for(const ImageOptions& images) {
  const std::int64_t used = std::max(images.image_size.value_or(0), images.eval_resize.value_or(0));
  return ((used * 11 / 10 / 64) + 1) * 64;
}

}  // namespace millrace::detail
