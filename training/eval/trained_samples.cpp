#include <algorithm>
#include <cmath>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/training/eval/trained_samples.hpp>

namespace millrace::detail {
namespace {

/// Calls `visit(digest, label)` for up to `most` evenly spaced samples of the first `size`, where
/// they can be read. Returns how many it tried.
template <class Visit>
std::int64_t for_each_digest(const Dataset& set, std::int64_t size, std::int64_t most,
                             const Visit& visit) {
  const std::int64_t count = std::min(size, most);
  for (std::int64_t i = 0; i < count; ++i) {
    try {
      const Record record = set.get(i * size / count);
      visit(short_digest({reinterpret_cast<const char*>(record.bytes.data()), record.bytes.size()}),
            record.label);
    } catch (const InputError&) {
      continue;  // the run will skip it, or fail with the cause
    }
  }
  return count;
}

[[noreturn]] void refuse_count(const std::string& count, const Dataset& set,
                               const std::string& name, const std::string& cure) {
  refuse(name, "{} of its {} samples are training samples; {}", count, set.size(), cure);
}

}  // namespace

std::string spot_check(const DatasetPtr& set) {
  if (!set) return "";
  std::string all = std::to_string(set->size());
  for_each_digest(*set, samples_for_digest(*set), 64,
                  [&](const std::string& digest, std::int32_t label) {
                    all += digest + std::to_string(label);
                  });
  return short_digest(all);
}

TrainedSamples::TrainedSamples(const Dataset& training) {
  const std::int64_t size = samples_at_hand(training);
  const std::int64_t tried =
      for_each_digest(training, size, 256,
                      [&](const std::string& digest, std::int32_t) { digests.insert(digest); });
  if (4 * std::ssize(digests) < 3 * tried) digests.clear();
  if (tried > 0) stride = static_cast<double>(size) / static_cast<double>(tried);
}

std::int64_t TrainedSamples::count_in(const Dataset& set, std::int64_t most) const {
  if (digests.empty()) return 0;
  std::set<std::string> found;
  const std::int64_t tried = for_each_digest(set, samples_at_hand(set), most,
                                             [&](const std::string& digest, std::int32_t) {
                                               if (digests.contains(digest)) found.insert(digest);
                                             });
  // Public sets have a few duplicates, and one of those must not stand for thousands.
  if (found.size() < 2) return std::ssize(found);
  const double thinning = static_cast<double>(set.size()) / static_cast<double>(tried);
  return std::min<std::int64_t>(std::llround(static_cast<double>(found.size()) * stride * thinning),
                                set.size());
}

bool is_mostly_trained(const TrainedSamples& trained, const Dataset& set) {
  return 2 * trained.count_in(set, 1024) > set.size();
}

void refuse_trained(const TrainedSamples& trained, const Dataset& set, const std::string& name,
                    const std::string& cure, double share) {
  const std::int64_t count = trained.count_in(set, set.size());
  if (static_cast<double>(count) <= share * static_cast<double>(set.size())) return;
  refuse_count((trained.stride > 1 ? "about " : "") + std::to_string(count), set, name, cure);
}

void refuse_shared(const Dataset& training, const Dataset& set, const std::string& name,
                   const std::string& cure) {
  const std::int64_t count = shared_samples(set, training);
  if (count > 0) refuse_count(std::to_string(count), set, name, cure);
}

}  // namespace millrace::detail
