#include <algorithm>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/io/in_parallel.hpp>
#include <millrace/datasets/parquet/cell_text.hpp>
#include <millrace/datasets/shards/parquet_columns.hpp>
#include <millrace/datasets/shards/parquet_scan.hpp>

namespace millrace::detail {
namespace {

std::vector<ParquetBlock> image_blocks_of(const ParquetFile& file, std::size_t column) {
  std::vector<ParquetBlock> blocks;
  std::int64_t first_row = 0;
  for (std::int32_t index = 0; index < std::ssize(file.row_groups()); ++index) {
    const ParquetRowGroup& group = file.row_groups()[index];
    const ParquetChunk& chunk = group.chunks[column];
    if (group.rows == 0) continue;
    if (chunk.nulls == group.rows && group.rows == file.rows() && file.object().is_remote()) {
      refuse(file.name(), "holds no images, at most their paths; save it with the images' bytes");
    }
    blocks.push_back({.row_group = index,
                      .column = static_cast<std::int32_t>(column),
                      .rows = static_cast<std::int32_t>(group.rows),
                      .first_row = std::exchange(first_row, first_row + group.rows),
                      .bytes = chunk.bytes,
                      .stored_bytes = chunk.stored_bytes,
                      .is_plain = chunk.is_plain});
  }
  return blocks;
}

/// Turns a column into labels, a row group on each thread.
class LabelColumnReader {
 public:
  LabelColumnReader(const ParquetFile& file, std::size_t column, std::int64_t named_classes)
      : file_(file),
        place_(column),
        column_(file.columns()[column]),
        named_classes_(named_classes) {}

  void read(const ParquetBlock& block, std::span<std::int32_t> labels) {
    std::int64_t row = block.first_row;
    const auto cursor = file_.read(block.row_group, place_);
    while (const ParquetBatch* batch = cursor->next()) {
      const std::scoped_lock lock(mutex_);
      for (std::size_t at = 0; at < batch->size(); ++at, ++row) {
        labels[row] = label_of(*batch, at, row);
      }
    }
  }

  /// After all is read: the names that the column holds, sorted, with `labels` changed to match.
  std::vector<std::string> sort_names(std::span<std::int32_t> labels) const {
    std::vector<std::string> names;
    std::vector<std::int32_t> positions(names_.size());
    for (const auto& [name, first_label] : names_) {
      positions[first_label] = static_cast<std::int32_t>(names.size());
      names.push_back(name);
    }
    for (std::int32_t& label : labels) {
      if (label >= 0 && !names.empty()) label = positions[label];
    }
    return names;
  }

 private:
  std::int32_t label_of(const ParquetBatch& batch, std::size_t at, std::int64_t row) {
    const std::string cell = cell_text(batch, at, column_);
    const std::string_view text = trimmed(cell);
    if (text.empty() || text == "-1" || text == "-1.0") return -1;
    const auto refuse_label = [&](const std::string& problem) {
      refuse(file_.name(),
             "row {}, column {}: {} {}; correct it, or name another column with "
             "--label-column",
             row + 1, excerpt(column_.name), excerpt(printable_message(text)), problem);
    };
    if (column_.type == ParquetType::text || column_.type == ParquetType::boolean) {
      if (const auto known = names_.find(text); known != names_.end()) return known->second;
      if (valid_utf8_length(text) < text.size()) refuse_label("is not UTF-8");
      if (std::ssize(names_) == max_classes) {
        refuse_label(fmt::format("passes the limit of {} classes", max_classes));
      }
      return names_.emplace(text, names_.size()).first->second;
    }
    const std::int64_t limit = named_classes_ > 0 ? named_classes_ : max_classes;
    const std::int64_t number = whole_number(text).value_or(limit);
    if (number >= limit) refuse_label(fmt::format("is not a class from 0 to {}", limit - 1));
    return static_cast<std::int32_t>(number);
  }

  const ParquetFile& file_;
  std::size_t place_;
  const ParquetColumn& column_;
  std::int64_t named_classes_;
  std::mutex mutex_;
  std::map<std::string, std::int32_t, std::less<>> names_;
};

void read_splits(const ParquetFile& file, std::size_t column, std::size_t threads,
                 ParquetScan& scan) {
  std::vector<layouts::SplitRole> splits(file.rows());
  in_parallel(scan.blocks.size(), threads, [&](std::size_t block) {
    std::int64_t row = scan.blocks[block].first_row;
    const auto cursor = file.read(scan.blocks[block].row_group, column);
    while (const ParquetBatch* batch = cursor->next()) {
      for (std::size_t at = 0; at < batch->size(); ++at, ++row) {
        const layouts::NameMeaning meaning(cell_text(*batch, at, file.columns()[column]));
        if (meaning.is_split()) splits[row] = meaning.role;
      }
    }
  });
  if (std::ranges::count(splits, layouts::SplitRole::none) == file.rows()) return;
  scan.splits = std::move(splits);
  scan.split_column = file.columns()[column].name;
  std::erase(scan.unused_columns, scan.split_column);
}

}  // namespace

ParquetScan scan_parquet_images(const ObjectPtr& shard, const std::string& label_column,
                                std::size_t threads) {
  constexpr std::int64_t most_rows = 1 << 28;
  const ParquetFile file(shard);
  if (file.rows() == 0) return {};
  if (file.rows() > most_rows) {
    refuse(file.name(), "has more than the limit of {} rows; save it as several files", most_rows);
  }
  ParquetImageColumns columns = choose_image_columns(file, label_column);
  ParquetScan scan{.blocks = image_blocks_of(file, columns.image),
                   .labels = std::vector<std::int32_t>(file.rows(), -1),
                   .classes = std::move(columns.class_names),
                   .unused_columns = std::move(columns.unused)};
  if (!columns.label) return scan;
  if (columns.split) read_splits(file, *columns.split, threads, scan);
  scan.label_column = file.columns()[*columns.label].name;
  LabelColumnReader reader(file, *columns.label, std::ssize(scan.classes));
  in_parallel(scan.blocks.size(), threads,
              [&](std::size_t block) { reader.read(scan.blocks[block], scan.labels); });
  if (auto names = reader.sort_names(scan.labels); !names.empty()) scan.classes = std::move(names);
  return scan;
}

}  // namespace millrace::detail
