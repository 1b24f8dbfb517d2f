#pragma once

// A stage is a lambda or an object with one `operator()`. Its signature gives its kind:
//
//     std::optional<Out> ()        a source; it ends with std::nullopt
//     Out (In...)                  one to one
//     std::optional<Out> (In...)   one to one, or dropped
//     void (In...)                 a sink
//     void (In..., Emitter<Out>&)  one to many, or many to one
//     void (In..., Async<Out>)     work that goes on elsewhere; Out is void for a sink
//
// An object may also have any of these members:
//
//     StageOptions options() const   its defaults
//     Buffers& buffers()             its pool, for the memory budget and the tuner
//     SizeConstraints constraints() const   sizes that must match those of the stages before it
//     void check_room() const        throws if `start` would run out of memory; see `Graph::check`
//     void start()                   called before any item moves, in the order of the stages
//     bool admit(const In&)          whether the next item may start; a source's takes nothing
//     void finish()                  called after the last item, even if another stage has failed
//     void finish(Emitter<Out>&)     the same, to emit what is left; not called after a failure
//     void report(GraphReport&)      adds what it knows, once the run is over
//     void report_so_far(GraphReport&) const   the same in mid-run; see `Graph::report_so_far`
//     std::int64_t progress() const  grows while slow work moves on, to hold off the time-out
//     void abandon(const std::string& reason)   at the time-out: fail what is outstanding
//     std::string save()             its state for a checkpoint, as bytes; the stage must be serial
//     void restore(const std::string&)   takes that back when the run resumes, before `start`
//     void attach(const SavedStates&)    for the stage that stores those states
//
// `admit` lets a stage wait for a pooled buffer without blocking a thread. It is called for one
// item at a time, in order, under the graph's lock, so it must be brief. After `false` it is asked
// again whenever any stage finishes an item; after `true` the item is certain to be called for.
// `progress`, `abandon` and `report_so_far` are called from another thread, at any time from
// `start` on, and must not block. If `abandon` throws, that is reported as the cause of the stall.
//
// Items are counted against the memory budget. Vectors, strings and chunks tell their size; for a
// type that holds other memory, declare `std::size_t held_bytes(const T&)` beside it.

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <millrace/pipeline/cure.hpp>

namespace millrace {

struct GraphReport;

enum class Order : std::uint8_t { kept, any };

/// Left to the tuner, which starts from as many at once as the run has threads. Such a stage may
/// also come to hold finished items, beyond those on its edges.
inline constexpr int all_threads = 0;

/// What a stage does for the devices, which tells the verdict how to read its times.
enum class StageRole : std::uint8_t { none, copies, computes, reduces, reads_back, saves };

/// Of a stage that reads from an object store, or from shards that it has to unpack.
struct StoreReport {
  /// 0 if the stage has no such store.
  double bytes_per_sample = 0;
  bool is_remote = false;
  /// Of the training data, and whether the cache holds it all after the first epoch.
  std::int64_t bytes = 0;
  bool fits_cache = false;
  /// What the store delivered while it was asked for anything.
  std::optional<double> bytes_per_second;
  /// Summed over the stage's calls.
  double waiting_seconds = 0;
};

struct StageOptions {
  /// Items in work at once.
  int concurrency = 1;
  /// Whether outputs leave in the order of their inputs.
  Order order = Order::kept;
  /// Items that each edge into the stage may hold.
  int capacity = 4;
  /// An earlier stage on the same flow, which finishes each item before this one starts it.
  std::string after;
  /// Its calls may mostly sleep, as on a network file system. If they do, they get threads of their
  /// own, and the concurrency may exceed the run's threads.
  bool waits = false;

  // For the verdict. Where these are empty, those of the stage's `options()` hold.
  StageRole role = StageRole::none;
  /// What would make the stage faster. The verdict lists those that would speed up the run.
  std::vector<Cure> cures;
  /// More cures, which take work to find. Only an app's run asks, and only if they could gain.
  std::function<std::vector<Cure>()> find_cures;
  std::function<StoreReport()> store;
};

inline const StageOptions parallel{.concurrency = all_threads};
inline const StageOptions parallel_io{.concurrency = all_threads, .waits = true};

/// Numbers by what they count, such as "replicas". A graph is refused if a stage gives another
/// number for the same thing than a stage that feeds it, however indirectly.
using SizeConstraints = std::map<std::string, std::int64_t>;

/// A stage's pool. Before `start` the graph may lower `depth` and `most`, down to `least`. The
/// stage then allocates `most`, and `admit` uses `depth` of them, which the tuner may raise.
struct Buffers {
  /// For each step of depth.
  std::int64_t bytes = 0;
  int least = 1, depth = 1, most = 1;
  /// Only such memory counts against the budget.
  bool is_on_host = true;
  /// If not 0: the devices that read the buffers. They wait while fewer than that are `filled`,
  /// which counts those that the stage has emitted and not got back.
  int readers = 0;
  std::atomic<int> filled = 0;
};

namespace detail {

using Item = std::shared_ptr<void>;

/// The graph's side of one item in an asynchronous stage.
class Pending {
 public:
  virtual ~Pending() = default;
  virtual const std::string& stage() const = 0;
  virtual void emit(Item item) = 0;
  virtual void close(Item last, std::exception_ptr error) noexcept = 0;
};

}  // namespace detail

/// Takes the outputs of one call. Those that the next edge cannot hold wait in the stage, which
/// starts no other item meanwhile.
template <class T>
class Emitter {
 public:
  explicit Emitter(std::vector<detail::Item>& outputs) : outputs_(&outputs) {}

  void emit(T item) { outputs_->push_back(std::make_shared<T>(std::move(item))); }

 private:
  std::vector<detail::Item>* outputs_;
};

/// One item's outstanding work, usable from any thread. Copies refer to the same item.
///
/// An asynchronous stage is called for one item at a time, in order, by whichever thread made the
/// item ready, so it never queues behind other stages and must return at once. The item ends with
/// `finish` or `fail`; letting go of the last copy before that fails the run.
template <class T = void>
class Async {
 public:
  explicit Async(std::shared_ptr<detail::Pending> pending) : pending_(std::move(pending)) {}

  /// The name of the stage that has the item. Only before the item ends.
  const std::string& stage() const { return pending_->stage(); }

  /// Sends an output on while the work continues.
  template <class U = T>
  void emit(std::type_identity_t<U> item) const {
    pending_->emit(std::make_shared<T>(std::move(item)));
  }
  template <class U = T>
  void finish(std::type_identity_t<U> last) const {
    pending_->close(std::make_shared<T>(std::move(last)), nullptr);
  }
  void finish() const { pending_->close(nullptr, nullptr); }
  void fail(std::exception_ptr error) const { pending_->close(nullptr, std::move(error)); }

 private:
  std::shared_ptr<detail::Pending> pending_;
};

}  // namespace millrace
