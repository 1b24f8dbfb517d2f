#include <iostream>
#include <mutex>
#include <string>
#include <unordered_map>

#include <millrace/base/notice.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/training/cli/rank_notices.hpp>

namespace millrace::cli {
namespace {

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

}  // namespace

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

}  // namespace millrace::cli
