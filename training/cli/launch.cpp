#include <algorithm>
#include <atomic>
#include <iostream>
#include <mutex>
#include <unordered_map>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/devices/mpi/launcher.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/training/cli/launch.hpp>

namespace millrace::cli {
namespace {

std::atomic<Ranks*> met = nullptr;

bool asks_for_text(const detail::Words& words) {
  return std::ranges::any_of(words, [](const std::string& word) {
    return word == "--help" || word == "-h" || word == "--version";
  });
}

struct NoticeBoard {
  std::mutex mutex;
  /// The rank that said it first, which alone may repeat it.
  std::unordered_map<std::string, int> speakers;

  void post(const Ranks& ranks, int from, const std::string& text) {
    const std::scoped_lock lock(mutex);
    if (speakers.try_emplace(text, from).first->second != from) return;
    std::cerr << printable_message((from == 0 ? "" : ranks.name(from) + ": ") + text) + '\n';
  }
};

/// From here on rank 0 prints the notices of all ranks, and what several have to say only once.
void print_notices_on_rank_0(const std::shared_ptr<Ranks>& ranks) {
  backend::RankLink* link = ranks->link();
  if (link == nullptr) return;
  if (ranks->rank() == 0) {
    const auto post = [ranks, board = std::make_shared<NoticeBoard>()](
                          int from, const std::string& text) { board->post(*ranks, from, text); };
    link->on_report(backend::Topic::notice, post);
    set_notice_handler([post](const std::string& text) { post(0, text); });
  } else {
    set_notice_handler(
        [link](const std::string& text) { link->report(backend::Topic::notice, text); });
  }
  ranks->barrier();
}

}  // namespace

void meet_ranks(const detail::Words& words) {
  const std::string command = words.empty() ? "" : words[0];
  std::shared_ptr<Ranks> ranks;
  try {
    ranks = launched_ranks();
  } catch (const InputError&) {
    if (asks_for_text(words)) return;  // each task prints it
    throw;
  }
  if (command == "train" && !asks_for_text(words) && backend::is_typed_into_step()) {
    notice(
        "This trains as one process, on the shell's cores. For all tasks, put "
        "`srun --overlap --mpi=pmix` before it.");
  }
  if (ranks->size() == 1) return;
  met = ranks.get();
  print_notices_on_rank_0(ranks);
  if (const std::string first = ranks->broadcast(command, 0); command != first) {
    throw InputError(fmt::format("the command is '{}' here, but '{}' on rank 0", command, first));
  }
  ranks->barrier();
}

Ranks* peers() {
  return met;
}

bool leads() {
  const Ranks* ranks = met;
  return ranks == nullptr || ranks->rank() == 0;
}

bool works_alone() {
  if (peers() != nullptr && leads())
    notice("Rank 0 does this alone; with MILLRACE_MPI=0, each task works by itself.");
  return leads();
}

}  // namespace millrace::cli
