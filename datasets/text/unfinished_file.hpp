#pragma once

// A token file that is being made lies in a hidden folder beside its target, with a log that has an
// entry for each piece. Checksums tell how far both are sound, so nothing need be synced before the
// end, and the process may end at any moment.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/text/piece_result.hpp>

namespace millrace::detail {

/// Each process writes to a folder of its own. Throws `WriteError`.
class UnfinishedFile {
 public:
  /// Goes on from the most that others have made of `target` for the same `head`, which starts the
  /// file, and `recipe`, which is all else that its bytes depend on.
  UnfinishedFile(std::filesystem::path target, std::string_view head, std::string_view recipe);
  UnfinishedFile(const UnfinishedFile&) = delete;
  UnfinishedFile& operator=(const UnfinishedFile&) = delete;
  /// Leaves what it has for the next, if that could go on from it.
  ~UnfinishedFile();

  const std::filesystem::path& folder() const { return folder_; }
  /// The last place that reading can go on from.
  const TextPlace& place() const { return place_; }
  bool has_progress() const { return place_.file > 0 || place_.offset > 0; }
  /// Whether it has dropped what was made for another recipe, or what failed its checksum.
  bool found_other_recipe() const { return found_other_recipe_; }
  bool found_damage() const { return found_damage_; }

  void append(const PieceResult& piece);
  using PieceVisitor = std::function<void(const PieceFacts&, std::string_view extra)>;
  void for_each_piece(const PieceVisitor& visit) const;
  /// For what follows the last piece.
  void append_tail(std::string_view bytes);

  /// Makes it the target, in one step.
  void commit();
  void discard();

 private:
  struct LogEntry;

  void take_over();
  bool copy_from(const std::filesystem::path& other);
  void leave_idle();
  bool read_entry(std::int64_t at, LogEntry& entry, std::string& extra) const;
  void keep_sound_pieces();
  void write(const FileDescriptor& file, std::int64_t& end, std::string_view bytes) const;
  void check_is_own() const;

  std::filesystem::path target_, folder_;
  /// How the names of the target's folders start, and those for this recipe.
  std::string prefix_, own_prefix_;
  FileDescriptor data_, log_;
  std::int64_t data_end_ = 0;
  std::int64_t log_end_ = 0;
  TextPlace place_;
  bool found_other_recipe_ = false;
  bool found_damage_ = false;
};

struct UnfinishedFolder {
  std::filesystem::path path;
  std::uintmax_t bytes = 0;
};

/// Those in `folder`, for any target. It first removes those that were left over a week ago.
std::vector<UnfinishedFolder> tidy_unfinished_files(const std::filesystem::path& folder);

void remove_unfinished_file(const std::filesystem::path& unfinished);

}  // namespace millrace::detail
