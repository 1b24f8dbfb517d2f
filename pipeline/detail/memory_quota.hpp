#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace millrace::detail {

/// A run's account of its memory budget, in bytes.
struct MemoryAccount {
  std::int64_t budget = 0;
  /// The part that the stages' `Buffers` have.
  std::int64_t buffers = 0;
  /// By all chunks in the graph, and by the calls that work on them.
  std::atomic<std::int64_t> held = 0;
  /// The highest total that `MemoryQuota::excess` has given.
  std::atomic<std::int64_t> told = 0;
};

/// What one call of a stage may allocate for the samples of a chunk. The call stops at the sample
/// that it is refused, and a later one goes on from there. The default one refuses nothing.
class MemoryQuota {
 public:
  /// It is no `std::exception`, so that it passes the handlers of a data set or a transform.
  struct Refused {};

  struct Grant {
    /// No claim may raise what the account holds above this.
    std::int64_t limit = 0;
    /// The call stops once its results have more.
    std::int64_t chunk_bytes = 0;
    /// Its first sample is refused nothing, since the run waits for it.
    bool is_urgent = false;
  };

  struct Excess {
    std::int64_t budget, total;
  };

  MemoryQuota() = default;
  /// `reserved` is claimed at once, whatever the limit.
  MemoryQuota(MemoryAccount& account, const Grant& grant, std::int64_t reserved);

  /// False if the call must stop here.
  bool begin_sample();
  /// Before the sample allocates. Claims add up until it ends. Throws `Refused`.
  void claim(std::int64_t bytes);
  /// Of all that the sample took, only its result stays.
  void end_sample(std::int64_t result_bytes);
  /// If this sample has taken the run past its budget, and well past any earlier excess.
  std::optional<Excess> excess();

  /// What the account holds for this call.
  std::int64_t claimed() const { return claimed_; }
  /// What the refused sample had asked for by then.
  std::int64_t wanted() const { return used_ + step; }

 private:
  /// Claims are rounded up by this, so that small samples rarely touch the shared account.
  static constexpr std::int64_t step = 4096;

  bool reach(std::int64_t bytes);

  MemoryAccount* account_ = nullptr;
  Grant grant_;
  std::int64_t claimed_ = 0, results_ = 0, used_ = 0;
};

}  // namespace millrace::detail
