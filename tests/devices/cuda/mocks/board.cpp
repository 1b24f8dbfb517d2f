#include "mocks/board.hpp"

#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/breach.hpp"

namespace millrace::mocks {

std::shared_ptr<Board> Board::create() {
  static int serial = 0;  // since descriptors are used again
  const int file = memfd_create("nccl-mock", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, sizeof(Layout)) != 0) shim::breach("there is no shared memory");
  return map(file, fmt::format("/proc/{}/fd/{} {}", getpid(), file, ++serial));
}

std::shared_ptr<Board> Board::open(const std::string& name) {
  const int file = ::open(name.substr(0, name.find(' ')).c_str(), O_RDWR | O_CLOEXEC);
  return file < 0 ? nullptr : map(file, name);
}

std::shared_ptr<Board> Board::map(int file, std::string name) {
  void* memory = mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) shim::breach("there is no shared memory");
  auto board = std::make_shared<Board>();
  board->name_ = std::move(name);
  board->file_ = file;
  board->layout_ = static_cast<Layout*>(memory);
  return board;
}

std::span<Board::Seat> Board::seats_for(int ranks) {
  int agreed = 0;
  if (std::cmp_greater(ranks, layout_->seats.size()) ||
      (!layout_->ranks.compare_exchange_strong(agreed, ranks) && agreed != ranks)) {
    return {};
  }
  return std::span(layout_->seats).first(ranks);
}

void Board::close() {
  if (file_ >= 0) ::close(std::exchange(file_, -1));
}

}  // namespace millrace::mocks
