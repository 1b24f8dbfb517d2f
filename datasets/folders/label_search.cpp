#include <algorithm>
#include <set>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/folders/label_search.hpp>
#include <millrace/datasets/formats/label_rows.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>
#include <millrace/datasets/io/text_file.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

/// A table of answers that are yet to be given has one value for all.
bool is_placeholder(const LabelTable& table) {
  return table.labels.size() > 1 && std::ranges::all_of(table.labels, [&](const LabelLine& one) {
           return one.label == table.labels[0].label;
         });
}

/// Whether most images have labels, and these do not follow the images' first folders.
bool cuts_across_folders(const LabelTable& table, const ImageIndex& index) {
  std::set<std::string_view> labels;
  std::set<std::string_view> folders;
  std::set<std::pair<std::string_view, std::string_view>> pairs;
  for (std::size_t i = 0; i < table.labels.size(); ++i) {
    const std::string_view path = index.images()[i];
    if (table.labels[i].line == 0 || path.find('/') == std::string_view::npos) continue;
    pairs.emplace(*labels.insert(table.labels[i].label).first,
                  *folders.insert(path.substr(0, path.find('/'))).first);
  }
  return 2 * table.count_labelled() > std::ssize(table.labels) &&
         pairs.size() > std::min(labels.size(), folders.size());
}

}  // namespace

std::vector<fs::path> files_in(const std::vector<fs::path>& places,
                               bool (*fits)(std::string_view)) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const auto& place : places) {
    if (!seen.insert(tree::canonical(place)).second) continue;
    std::set<fs::path> here;
    for (const auto& [name, is_folder] : tree::entries(place)) {
      if (!is_folder && fits(name) && !is_leftover(name)) here.insert(place / name);
    }
    files.insert(files.end(), here.begin(), here.end());
  }
  return files;
}

std::optional<LabelSearch::Candidate> LabelSearch::candidate_for(const FlatFolder& folder,
                                                                 const fs::path& file) const {
  const bool held_out = is_held_out(folder.role);
  const NameMeaning name(table_stem(file.filename().native()));
  const SplitRole role = name.is_fragment ? SplitRole::none : name.role;
  const bool lies_inside =
      layout_.divided && std::ranges::count(folder.places, file.parent_path()) > 0;
  const bool is_own = role == SplitRole::none
                          ? lies_inside
                          : role == folder.role || (role == SplitRole::train && !held_out);
  // The split's own tables come first, and of each kind those with a usual name. The user's
  // `labels` have the rank 0, so only a held-out split's own table comes before them.
  const int rank = name.is_generic ? 1 : 3;
  if (is_own) return Candidate{file, held_out ? rank - 4 : rank, true};
  if (folder.shares_folder) return std::nullopt;
  if (role == SplitRole::none) {
    const bool is_likely =
        name.is_generic || !held_out || !layout_.divided || file == training_table_;
    return is_likely ? std::optional(Candidate{file, rank + 1}) : std::nullopt;
  }
  if (folder.role != SplitRole::none) return std::nullopt;
  return Candidate{file, role == SplitRole::val ? 5 : 6, true};
}

std::vector<LabelSearch::Candidate> LabelSearch::candidates_for(const FlatFolder& folder) const {
  // A folder of annotations may have a file for each image.
  constexpr std::size_t most = 16;
  if (!folder.table.empty()) return {{folder.table, 0, true}};
  std::vector<fs::path> places = folder.places;
  places.insert(places.end(), layout_.places.begin(), layout_.places.end());
  std::vector<Candidate> candidates;
  for (const fs::path& file : files_in(places, may_hold_labels)) {
    if (auto candidate = candidate_for(folder, file)) candidates.push_back(std::move(*candidate));
  }
  const bool is_for_training =
      NameMeaning(table_stem(options_.labels.filename().native())).role == SplitRole::train;
  if (!options_.labels.empty() && !folder.shares_folder &&
      !(is_held_out(folder.role) && is_for_training)) {
    candidates.push_back({options_.labels, layout_.divided ? 0 : -5});
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::rank);
  candidates.resize(std::min(candidates.size(), most));
  return candidates;
}

bool LabelSearch::may_share_table(const FlatFolder& folder) const {
  return !std::ranges::all_of(candidates_for(folder), &Candidate::is_own);
}

LabelTable LabelSearch::read(const Candidate& candidate, const FlatFolder& folder) const {
  const bool is_named = !folder.table.empty();
  const bool is_optional =
      folder.shares_folder || (folder.role == SplitRole::test && layout_.divided);
  LabelQuery query{
      .column = options_.label_column.empty() ? training_column_ : options_.label_column,
      .needs_column = training_table_.empty() && (is_named || !is_optional),
      .may_lack_labels = !is_named && is_optional,
      .role = folder.role,
      .training = candidate.is_own ? nullptr : folder.training};
  if (folder.role != SplitRole::train) query.elsewhere.push_back(SplitRole::train);
  if (!layout_.val.empty()) query.elsewhere.push_back(SplitRole::val);
  if (!layout_.test.empty()) query.elsewhere.push_back(SplitRole::test);

  if (!is_named && tree::is_empty(candidate.file)) return {};
  const std::string text =
      read_text_file(candidate.file, max_label_file_mebibytes, options_.decoding);
  LabelTable table = parse_label_file(text, candidate.file, folder.index, query);
  if (query.may_lack_labels && is_placeholder(table)) return {};
  if (table.count_labelled() == 0 && is_named)
    return labels_in_order(text, candidate.file, folder.index);
  return table;
}

LabelTable LabelSearch::find(const FlatFolder& folder) {
  LabelTable best;
  Candidate chosen;
  const std::vector<Candidate> candidates = candidates_for(folder);
  for (const Candidate& candidate : candidates) {
    if (!best.labels.empty() && candidate.rank > chosen.rank) break;
    LabelTable table = read(candidate, folder);
    if (table.count_labelled() == 0) continue;
    if (best.labels.empty()) {
      best = std::move(table);
      chosen = candidate;
    } else if (!std::ranges::equal(best.labels, table.labels, {}, &LabelLine::label,
                                   &LabelLine::label)) {
      refuse(best.file,
             "labels the same folder as {} does, but differently; name one of them with {}",
             table.file.string(), is_held_out(folder.role) ? "--val-labels" : "--labels");
    }
  }
  if (best.labels.empty() && !candidates.empty()) {
    best.file = candidates[0].file;
    // ImageNet's validation labels are handed out with no names.
    if (candidates[0].is_own && folder.role == SplitRole::val && !folder.shares_folder &&
        options_.needs_val && !has_table_name(best.file.filename().native())) {
      return read(candidates[0], {folder.index, folder.role, {}, best.file});
    }
  }
  if (best.labels.empty() || is_held_out(folder.role)) return best;
  if (!chosen.is_own && 2 * best.count_labelled() < std::ssize(best.labels)) {
    refuse(best.file,
           "has labels for only {} of the {} images; to use those alone, name it with --labels",
           best.count_labelled(), best.labels.size());
  }
  training_table_ = best.file;
  training_column_ = best.column;
  return best;
}

void LabelSearch::refuse_rival_of_folders(const fs::path& folder,
                                          const std::vector<fs::path>& places) const {
  const ImageIndex no_images({});
  const SplitRole role = layout_.divided ? SplitRole::train : layout_.own_role;
  const std::vector<Candidate> candidates = candidates_for({no_images, role, places});
  if (candidates.empty()) return;
  const ImageIndex index(images_below(folder).names(options_.decoding));
  for (const Candidate& candidate : candidates) {
    LabelTable table;
    try {
      table = read(candidate, {index, role, places});
    } catch (const InputError&) {
      continue;  // it has no plain labels, and is listed as not used
    }
    const bool says_labels =
        heads_labels(table.column) || !table.one_hot.empty() ||
        lower_case(table.file.filename().native()).find("label") != std::string::npos;
    if (!says_labels || !cuts_across_folders(table, index)) continue;
    refuse(table.file,
           "gives other classes than the folders in {} do; name it with --labels, or list the "
           "folders in a file for --classes",
           folder.string());
  }
}

void LabelSearch::use(const LabelTable& table) {
  const auto [entry, is_new] = unmatched_rows_.emplace(table.file, table.unmatched_rows);
  // The rows of this split were unmatched in the one before.
  if (!is_new) entry->second -= table.count_labelled();
}

bool LabelSearch::has_used(const fs::path& file) const {
  return std::ranges::any_of(unmatched_rows_,
                             [&](auto& used) { return tree::equivalent(used.first, file); });
}

void LabelSearch::add_unused(const std::vector<fs::path>& places, Ignored& ignored) const {
  for (const auto& [file, rows] : unmatched_rows_) {
    if (rows > 0) ignored.add(file, rows, "these rows name no image that is there");
  }
  for (const fs::path& file : files_in(places, has_table_name)) {
    if (!has_used(file) && !tree::equivalent(file, options_.class_list)) {
      ignored.add(file, 1, "no labels are taken from this table");
    }
  }
}

}  // namespace millrace::detail::layouts
