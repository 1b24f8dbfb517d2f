#pragma once

// One reading of all the text, on all cores, that can go on after an interruption.

#include <chrono>
#include <functional>
#include <string>

#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/piece_cutter.hpp>
#include <millrace/datasets/text/unfinished_file.hpp>

namespace millrace::detail {

/// None of them changes the result.
struct PassTuning {
  std::size_t block_bytes = text_block_bytes;
  /// 0 means one for each core, and some more to wait for a remote store.
  int threads = 0;
  /// The least time between two notices of progress.
  std::chrono::seconds progress_period{5};
};

struct TextPass {
  /// For notices: "Tokenizing".
  std::string doing;
  /// Empty; it says how documents are joined.
  JoinedText rule;
  /// Called by many threads at once.
  std::function<PieceResult(const TextPiece&)> process;
  /// If set, it is called for each result in order, and may change it before it is stored.
  std::function<void(PieceResult&)> reduce;
};

/// Appends to `output` the results for all the text after its place. An InputError discards it, as
/// the text must change.
void run_text_pass(const TextFiles& files, const TextSource& source, const TextPass& pass,
                   const PassTuning& tuning, UnfinishedFile& output);

}  // namespace millrace::detail
