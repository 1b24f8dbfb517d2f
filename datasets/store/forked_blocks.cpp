#include <atomic>
#include <utility>

#include <unistd.h>

#include <millrace/datasets/store/forked_blocks.hpp>

namespace millrace::detail {
namespace {

class BlocksOfEachProcess final : public CachedBlocks {
 public:
  explicit BlocksOfEachProcess(std::function<std::unique_ptr<CachedBlocks>()> make)
      : make_(std::move(make)), current_(new Owned{getpid(), make_()}) {}
  BlocksOfEachProcess(const BlocksOfEachProcess&) = delete;
  BlocksOfEachProcess& operator=(const BlocksOfEachProcess&) = delete;
  ~BlocksOfEachProcess() override {
    if (current_.load()->process == getpid()) delete current_.load();
  }

  // These three need no thread.
  std::int64_t block_bytes(std::int64_t block) const override { return any().block_bytes(block); }
  std::int64_t capacity() const override { return any().capacity(); }
  bool is_remote() const override { return any().is_remote(); }

  void prefetch(std::int64_t block) const override { own().prefetch(block); }
  StoreTraffic traffic() const override { return own().traffic(); }
  void read(std::int64_t block, std::int64_t offset, std::span<std::byte> into) const override {
    own().read(block, offset, into);
  }

 private:
  struct Owned {
    pid_t process;
    std::unique_ptr<CachedBlocks> blocks;
  };

  const CachedBlocks& any() const { return *current_.load()->blocks; }

  const CachedBlocks& own() const {
    Owned* seen = current_;
    if (seen->process == getpid()) return *seen->blocks;
    auto fresh = std::make_unique<Owned>(getpid(), make_());
    if (current_.compare_exchange_strong(seen, fresh.get())) seen = fresh.release();
    return *seen->blocks;
  }

  std::function<std::unique_ptr<CachedBlocks>()> make_;
  /// A mutex might be locked for ever in the child.
  mutable std::atomic<Owned*> current_;
};

}  // namespace

std::unique_ptr<CachedBlocks> one_for_each_process(
    std::function<std::unique_ptr<CachedBlocks>()> make) {
  return std::make_unique<BlocksOfEachProcess>(std::move(make));
}

}  // namespace millrace::detail
