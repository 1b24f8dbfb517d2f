#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/text/shard_workers.hpp>
#include <millrace/datasets/text/text_pass.hpp>

namespace millrace::detail {
namespace {

/// Those from `from` on.
std::vector<Shard> shards_of_text(const TextFiles& files, const TextSource& source,
                                  const JoinedText& rule, const TextPlace& from) {
  std::vector<Shard> shards;
  std::int64_t first = 0;
  for (const FilePaths* part : {&files.train, &files.val}) {
    const bool has_only_records =
        !source.reads_all_as_plain_text() && std::ranges::all_of(*part, is_named_as_records);
    const std::int64_t end = first + std::ssize(*part);
    const std::int64_t step = has_only_records || !rule.runs_files_together() ? 1 : end - first;
    for (; first < end; first += step) {
      if (first + step <= from.file) continue;
      shards.push_back({.start = first <= from.file ? from : TextPlace{.file = first},
                        .end = first + step,
                        .is_followed = first + step < end});
    }
  }
  return shards;
}

int threads_for_text(const FilePaths& files) {
  using Control = tbb::global_control;
  const int cores = std::min<int>(tbb::this_task_arena::max_concurrency(),
                                  Control::active_value(Control::max_allowed_parallelism));
  const auto is_remote = [](const DataFile& file) { return file.remote() != nullptr; };
  return cores + (std::ranges::any_of(files, is_remote) ? 4 : 0);
}

class PassProgress {
 public:
  PassProgress(std::string title, const FilePaths& files, std::chrono::seconds period)
      : title_(std::move(title)), period_(period) {
    for (const DataFile& file : files) starts_.push_back(starts_.back() + file.stored_bytes());
  }

  void tell_start(const UnfinishedFile& output) {
    start_ = done_at(output.place());
    if (output.found_damage()) {
      notice(title_ + ": what an earlier start left is damaged, and is made again from there");
    } else if (output.found_other_recipe() && !output.has_progress()) {
      notice(title_ + ": starting over, as the text or its tokenizer changed since the last start");
    }
    if (output.has_progress()) {
      notice(fmt::format("{}: resuming an interrupted start at {}", title_, share_text(start_)));
    }
  }

  /// A long pass says less: once for each hundredth, or else after twelve periods.
  void tell(const TextPlace& place) {
    const auto now = std::chrono::steady_clock::now();
    const std::int64_t done = done_at(place);
    const bool has_moved = percent(done) > told_percent_;
    if (now - told_at_ < (has_moved ? period_ : 12 * period_) || done <= start_) return;
    told_at_ = now;
    told_percent_ = percent(done);
    const double left = static_cast<double>(starts_.back() - done) /
                        static_cast<double>(done - start_) *
                        std::chrono::duration<double>(now - started_at_).count();
    notice(fmt::format("{}: {}, about {:.0f} {} left", title_, share_text(done),
                       left < 120 ? left : left / 60, left < 120 ? "s" : "min"));
  }

 private:
  std::int64_t done_at(const TextPlace& place) const {
    return std::min(starts_.at(place.file) + place.stored_bytes, starts_.back());
  }
  std::int64_t percent(std::int64_t done) const {
    return 100 * done / std::max<std::int64_t>(starts_.back(), 1);
  }
  std::string share_text(std::int64_t done) const {
    return fmt::format("{}% of {}", percent(done), readable_size(starts_.back()));
  }

  std::string title_;
  std::chrono::seconds period_;
  /// The stored bytes before each file, and then of all.
  std::vector<std::int64_t> starts_{0};
  std::int64_t start_ = 0;
  std::int64_t told_percent_ = -1;
  std::chrono::steady_clock::time_point started_at_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point told_at_ = started_at_;
};

}  // namespace

void run_text_pass(const TextFiles& files, const TextSource& source, const TextPass& pass,
                   const PassTuning& tuning, UnfinishedFile& output) try {
  const FilePaths all = files.all();
  const std::vector<Shard> shards = shards_of_text(files, source, pass.rule, output.place());
  PassProgress progress(printable(pass.doing + ' ' + shown_name(source)), all,
                        tuning.progress_period);
  progress.tell_start(output);

  const auto process = [&](TextPiece& piece, std::int64_t first_file) {
    piece.parse_records(all[first_file], source);
    PieceResult result = pass.process(piece);
    result.facts.end = piece.end.value_or(TextPlace{});
    result.facts.can_resume = piece.end ? 1 : 0;
    result.facts.is_val = first_file >= std::ssize(files.train) ? 1 : 0;
    result.facts.empty_records = piece.empty_records;
    return result;
  };
  const auto reader_of = [&](std::size_t index) -> ShardReader {
    const Shard& shard = shards[index];
    auto cutter = std::make_shared<PieceCutter>(all, shard, source, pass.rule, tuning.block_bytes);
    return [&process, cutter, file = shard.start.file] {
      auto run = [&process, file, piece = cutter->next()]() mutable {
        return process(piece, file);
      };
      return PieceJob{std::move(run), cutter->is_done()};
    };
  };
  const auto deliver = [&](PieceResult result) {
    if (pass.reduce) pass.reduce(result);
    output.append(result);
    progress.tell(output.place());
    throw_if_cancelled();
  };
  work_through_shards({.shards = shards.size(),
                       .reader_of = reader_of,
                       .deliver = deliver,
                       .threads = tuning.threads > 0 ? tuning.threads : threads_for_text(all),
                       .scratch_folder = output.folder()});
} catch (const InputError&) {
  output.discard();
  throw;
}

}  // namespace millrace::detail
