#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/shards/sample_grouper.hpp>

namespace millrace::detail {
namespace {

/// In small letters; empty for a file that belongs to no sample.
std::string field_of_member(std::string_view path) {
  const std::string_view name = last_part(path);
  const std::string_view top = path.substr(0, path.find('/'));
  const std::size_t dot = name.find('.');
  if (dot == std::string_view::npos || is_leftover(name) || top == "__MACOSX" ||
      (top.starts_with("__") && top.ends_with("__"))) {
    return "";
  }
  return lower_case(name.substr(dot + 1));
}

bool is_image_field(const std::string& field) {
  return has_image_name("." + field) || is_one_of(kind_of_field(field), {"img", "image"});
}

void tally_member(LeftOut& tally, const std::string& member) {
  if (tally.count++ == 0) tally.what = member;
}

}  // namespace

SampleGrouper::SampleGrouper(std::string shard, std::string label_column)
    : shard_(std::move(shard)), label_column_(std::move(label_column)) {}

bool SampleGrouper::wants_content(const TarEntry& file) const {
  constexpr std::int64_t most_label_bytes = 4 << 20;
  return file.place.bytes <= most_label_bytes &&
         may_hold_label(field_of_member(file.name), label_column_);
}

void SampleGrouper::add(const TarEntry& file, const std::string& content) {
  // Names such as `cat.0.jpg` and `cat.1.jpg` may give a whole folder one key.
  constexpr std::size_t most_fields = 256;
  std::string field = field_of_member(file.name);
  if (field.empty()) return note_unused(file.name, "hidden, or part of no sample");
  const auto key = std::string_view(file.name).substr(0, file.name.size() - field.size() - 1);
  if (key != key_ || fields_.size() == most_fields) {
    end_sample();
    key_ = key;
    first_member_ = file.name;
  }
  if (std::ranges::count(fields_, field) > 0) {
    note_problem(fmt::format("has the field .{} twice; give each sample a key of its own", field));
  }
  if (wants_content(file)) {
    label_fields_.push_back({field, content});
    if (kind_of_field(field) == "cls") ++cls_count_;
  } else if (is_image_field(field)) {
    images_.push_back(file);
  } else {
    note_unused(file.name, "only a sample's image and label are read");
  }
  fields_.push_back(std::move(field));
}

void SampleGrouper::add_irregular(const TarEntry& entry) {
  note_unused(entry.name, "a link or a sparse file");
}

void SampleGrouper::note_problem(const std::string& problem) {
  if (problem_.empty()) problem_ = fmt::format("sample {}: {}", excerpt(key_), problem);
}

void SampleGrouper::note_unused(const std::string& member, const std::string& why) {
  tally_member(unused_.try_emplace(why, LeftOut{"", 0, why}).first->second, member);
}

void SampleGrouper::describe_fields() {
  const auto dotted = [](const std::string& field) { return "." + field; };
  samples_.fields = some_of(fields_, dotted);
  for (const auto& [name, content] : label_fields_) {
    const nlohmann::json record = json_or_null(content);
    if (!record.is_object()) continue;
    std::vector<std::string> keys;
    for (const auto& item : record.items()) keys.push_back(excerpt(item.key()));
    samples_.fields += fmt::format(", and the keys {} in .{}", some_of(keys, 16), name);
  }
}

void SampleGrouper::end_sample() {
  if (fields_.empty()) return;
  if (samples_.fields.empty() || (image_count_ == 0 && !images_.empty())) describe_fields();
  if (images_.size() > 1) {
    note_problem(fmt::format(
        "has several images ({}), and any may be the input; a sample's key ends at the first dot "
        "of its files' names, so write the shards with one image for each key",
        some_of(images_, &TarEntry::name)));
  }
  if (images_.empty()) {
    if (!label_fields_.empty()) tally_member(samples_.imageless, first_member_);
  } else {
    SampleLabel label = find_label(label_fields_, label_column_);
    if (images_[0].place.bytes > max_record_bytes) {
      note_problem(fmt::format("its image is over the limit of {} MiB", max_record_bytes >> 20U));
    }
    if (!label.problem.empty()) note_problem(label.problem);
    if (fields_.size() > images_.size() && key_.find('/') == std::string::npos) ++flat_groups_;
    ++image_count_;
    has_cls_sample_ = has_cls_sample_ || label.source == ".cls";
    if (label.rank == SampleLabel::Rank::none) {
      tally_member(samples_.unlabelled, images_[0].name);
    } else {
      candidates_.push_back({std::move(images_[0]), std::move(label), find_split(label_fields_)});
    }
  }
  fields_.clear();
  label_fields_.clear();
  images_.clear();
}

void SampleGrouper::keep_labelled(const std::string& source) {
  std::erase_if(candidates_, [&](const Candidate& one) {
    const bool is_labelled = !one.label.text.empty() && one.label.source == source;
    if (!is_labelled) tally_member(samples_.unlabelled, one.image.name);
    return !is_labelled;
  });
  const auto number_of = [](const Candidate& one) {
    return parse_exactly<std::int32_t>(one.label.text);
  };
  const bool are_numbers =
      std::ranges::all_of(candidates_, [&](auto& one) { return number_of(one).has_value(); });
  const bool needs_names =
      std::ranges::any_of(candidates_, [](auto& one) { return !one.image.is_named_in_header; });
  const bool has_splits = std::ranges::any_of(
      candidates_, [](auto& one) { return one.split != layouts::SplitRole::none; });
  std::map<std::string_view, std::int32_t> positions;
  for (const Candidate& one : candidates_) {
    samples_.offsets.push_back(one.image.place.offset);
    samples_.sizes.push_back(static_cast<std::uint32_t>(one.image.place.bytes));
    if (needs_names) samples_.names.push_back(one.image.name);
    if (has_splits) samples_.splits.push_back(one.split);
    if (are_numbers) {
      samples_.labels.push_back(number_of(one).value_or(0));
      continue;
    }
    const auto [entry, is_new] = positions.try_emplace(one.label.text, positions.size());
    if (is_new) samples_.label_names.push_back(one.label.text);
    samples_.labels.push_back(entry->second);
  }
  samples_.offsets.shrink_to_fit();
  samples_.sizes.shrink_to_fit();
  if (!candidates_.empty()) samples_.label_source = source;
}

/// Unless there is only one folder, or the folders group the images as the labels do.
void SampleGrouper::refuse_rival_folders() const {
  std::set<std::string_view> folders;
  std::set<std::string_view> labels;
  std::set<std::pair<std::string_view, std::string_view>> pairs;
  for (const Candidate& one : candidates_) {
    const std::string_view folder = last_part(folder_part(one.image.name));
    folders.insert(folder);
    labels.insert(one.label.text);
    pairs.emplace(folder, one.label.text);
  }
  if (folders.size() < 2 || pairs.size() == std::min(folders.size(), labels.size())) return;
  refuse(shard_,
         "its labels may be {} ({}) or its folders ({}); give --label-column that name, or '{}'",
         samples_.label_source, some_of(std::vector<std::string>(labels.begin(), labels.end())),
         some_of(std::vector<std::string>(folders.begin(), folders.end())), labels_by_folders);
}

bool SampleGrouper::finish(ShardSamples& samples) {
  end_sample();
  const auto rank_of = [](const Candidate& one) { return one.label.rank; };
  const SampleLabel surest =
      candidates_.empty() ? SampleLabel() : std::ranges::min(candidates_, {}, rank_of).label;
  const bool is_webdataset =
      has_cls_sample_ || 2 * std::max(cls_count_, std::ssize(candidates_)) > image_count_;
  samples_.has_flat_groups = 2 * flat_groups_ > image_count_;
  if (is_webdataset && !problem_.empty()) refuse(shard_, problem_);
  keep_labelled(surest.source);
  samples_.is_label_guessed = surest.rank == SampleLabel::Rank::other;
  if (is_webdataset && samples_.is_label_guessed) refuse_rival_folders();
  for (auto& [why, tally] : unused_) samples_.unused.push_back(std::move(tally));
  samples = std::move(samples_);
  return is_webdataset;
}

}  // namespace millrace::detail
