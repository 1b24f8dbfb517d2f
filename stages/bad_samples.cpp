#include <mutex>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/stages/bad_samples.hpp>

namespace millrace {

struct BadSamples::State {
  std::int64_t limit = 0;
  std::mutex mutex;
  // A cause names its file, so it is the same under whichever data set the file is met.
  std::set<std::string> causes;
  std::set<std::string> earlier;  // of other starts of the run, and not met in this one
  std::set<std::pair<int, std::int64_t>> places;
  std::set<std::string> gone;    // paths
  std::shared_ptr<Ranks> ranks;  // null for one process

  // A cause starts with its file's path and a colon, and a path may have colons too.
  bool is_about_gone_file(const std::string& cause) const {
    for (std::size_t at = cause.find(": "); at != std::string::npos;
         at = cause.find(": ", at + 1)) {
      if (gone.contains(cause.substr(0, at))) return true;
    }
    return false;
  }

  void count(const std::string& cause) {
    const std::scoped_lock lock(mutex);
    if (causes.contains(cause)) return;
    if (std::ssize(causes) >= limit) {
      throw InputError(fmt::format(
          "{}; that makes more than {} bad samples, so fix them or raise --max-bad-samples", cause,
          limit));
    }
    causes.insert(cause);
    earlier.erase(cause);
    // Older checkpoints have U+FFFD for the bytes of a name that are not UTF-8.
    const std::string lenient =
        nlohmann::json(cause).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    earlier.erase(nlohmann::json::parse(lenient).get<std::string>());
    if (!ranks || ranks->rank() == 0) return notice("Skipping " + cause);
    ranks->link()->report(backend::Topic::bad_sample, cause);
  }
};

BadSamples::BadSamples(std::int64_t limit) : state_(std::make_shared<State>(limit)) {}

Record BadSamples::replace(int dataset, std::int64_t index, const InputError& cause) const {
  if (!state_) throw cause;
  const std::string text = cause.what();
  if (!state_->is_about_gone_file(text)) {
    if (state_->limit == 0) throw InputError(text + "; fix it, or pass --on-bad-sample skip");
    state_->count(text);
  }
  {
    const std::scoped_lock lock(state_->mutex);
    state_->places.emplace(dataset, index);
  }
  // Large enough for any crop that a model is likely to take.
  constexpr int side = 512;
  static const std::vector<std::byte> grey(std::size_t{side} * side, std::byte{128});
  return {.bytes = grey, .height = side, .width = side, .channels = 1};
}

void BadSamples::pass_over(const std::vector<std::string>& paths) const {
  if (state_) state_->gone.insert(paths.begin(), paths.end());
}

bool BadSamples::has_skipped(int dataset, std::int64_t index) const {
  if (!state_) return false;
  const std::scoped_lock lock(state_->mutex);
  return state_->places.contains({dataset, index});
}

std::vector<std::string> BadSamples::causes() const {
  if (!state_) return {};
  const std::scoped_lock lock(state_->mutex);
  std::set<std::string> all = state_->causes;
  for (const std::string& cause : state_->earlier) {
    if (!state_->is_about_gone_file(cause)) all.insert(cause);
  }
  for (const std::string& path : state_->gone) all.insert(path + ": has been deleted");
  return {all.begin(), all.end()};
}

void BadSamples::count_over(const std::shared_ptr<Ranks>& ranks) const {
  if (!state_ || !ranks || ranks->link() == nullptr) return;
  state_->ranks = ranks;
  ranks->link()->on_report(backend::Topic::bad_sample,
                           [weak = std::weak_ptr(state_)](int /*from*/, const std::string& cause) {
                             if (const auto state = weak.lock()) state->count(cause);
                           });
  ranks->barrier();
}

void BadSamples::finish_counting() const {
  if (!state_ || !state_->ranks) return;
  std::string own;
  if (state_->ranks->rank() > 0) {
    const std::scoped_lock lock(state_->mutex);
    nlohmann::json::to_cbor(state_->causes, own);
  }
  const std::vector<std::string> all = state_->ranks->all_gather(own);
  for (std::size_t rank = 1; rank < all.size() && state_->ranks->rank() == 0; ++rank) {
    for (const auto& cause : nlohmann::json::from_cbor(all[rank])) {
      state_->count(cause.get<std::string>());
    }
  }
}

void BadSamples::remember(const std::map<std::string, std::string>& notes) const {
  const auto found = notes.find("skipped");
  if (!state_ || found == notes.end()) return;
  const std::scoped_lock lock(state_->mutex);
  for (const auto& cause : detail::unescape_json(detail::json_or_null(found->second))) {
    if (cause.is_string()) state_->earlier.insert(cause.get<std::string>());
  }
}

void BadSamples::to_notes(std::map<std::string, std::string>& notes) const {
  if (const auto all = causes(); !all.empty())
    notes["skipped"] = detail::dump_json(nlohmann::json(all));
}

}  // namespace millrace
