#include <algorithm>
#include <string>
#include <utility>

#include <millrace/datasets/memory_claim.hpp>
#include <millrace/devices/random.hpp>
#include <millrace/pipeline/detail/chunk_parts.hpp>
#include <millrace/stages/decode_augment.hpp>
#include <millrace/stages/detail/budget_notice.hpp>
#include <millrace/stages/detail/sample_random.hpp>

namespace millrace {

Samples<Image> DecodeAugment::operator()(Samples<Record> records) const {
  detail::MemoryQuota unlimited;
  return work_within(records, unlimited).value();
}

std::optional<Samples<Image>> DecodeAugment::work_within(Samples<Record>& records,
                                                         detail::MemoryQuota& quota) const {
  const Ticket& ticket = records.header.share.ticket;
  const int dataset = ticket.dataset;
  const Random epoch(records.header.share.random_key);
  const bool trains = ticket.phase == Phase::train;
  const std::int64_t epoch_number = ticket.epoch;
  const auto& transforms = trains ? training : evaluation;
  const auto decode = [&](std::int64_t id, const Record& record) {
    Random random = epoch.fork(id).fork(detail::transforms_site);
    try {
      return decode_image(cache.keep(dataset, id, record), transforms, random, decoding);
    } catch (const InputError& error) {
      // Not the generator above: how far that has come depends on where decoding failed.
      Random fresh = epoch.fork(id).fork(detail::transforms_site);
      std::optional<Record> other = other_decoder ? other_decoder(id) : std::nullopt;
      if (other) other->name = record.name;
      return decode_image(other ? *other : bad_samples.replace(dataset, id, error), transforms,
                          fresh);
    }
  };
  const detail::ClaimHandler claims([&](std::int64_t bytes) { quota.claim(bytes); });
  return detail::map_within<Image>(records, quota, [&](std::size_t place) {
    const std::int64_t id = records.ids.at(place);
    Record& record = records.samples[place];
    if (record.name.empty() && record.channels == 0) record.name = "sample " + std::to_string(id);
    Image image = decode(id, record);
    if (trains && alternating_flip && alternating_flip->mirrors(id, epoch_number)) {
      image = flip(std::move(image));
    }
    detail::warn_if_over_budget(quota, id, record.name);
    record = {};
    return image;
  });
}

}  // namespace millrace
