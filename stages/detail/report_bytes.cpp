#include <cstring>
#include <type_traits>

#include <millrace/base/error.hpp>
#include <millrace/stages/detail/report_bytes.hpp>

namespace millrace::detail {
namespace {

/// Writes values if it has no bytes to read, so that one list of fields serves both ways.
class Archive {
 public:
  Archive() = default;
  explicit Archive(std::string_view bytes) : unread_(bytes) {}

  std::string take_written() { return std::move(written_); }

  void operator()(auto&... fields) { (pass(fields), ...); }

 private:
  void pass_bytes(void* data, std::size_t size) {
    if (!unread_) {
      written_.append(static_cast<const char*>(data), size);
      return;
    }
    if (size > unread_->size()) throw Error("another rank's report ends early");
    std::memcpy(data, unread_->data(), size);
    unread_->remove_prefix(size);
  }

  void pass_size(auto& items) {
    std::size_t size = items.size();
    pass(size);
    items.resize(size);
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void pass(T& value) {
    pass_bytes(&value, sizeof value);
  }
  void pass(std::string& text) {
    pass_size(text);
    pass_bytes(text.data(), text.size());
  }
  template <class T>
  void pass(std::vector<T>& items) {
    pass_size(items);
    for (T& item : items) pass(item);
  }

  void pass(StageReport& s) {
    (*this)(s.name, s.items, s.busy, s.starved, s.blocked, s.peak_queued, s.inputs, s.feedback,
            s.is_async, s.is_parallel, s.concurrency, s.items_per_second, s.reachable_per_second,
            s.seconds, s.on_core, s.capacity, s.queue_fill, s.bytes, s.role, s.cure);
  }
  void pass(DeviceReport& d) {
    (*this)(d.name, d.compute, d.input, d.copy, d.launch, d.all_reduce, d.slower_replica,
            d.checkpoint, d.output, d.input_stage, d.all_reduce_hidden, d.utilisation, d.seconds,
            d.steps, d.is_host, d.gpu_problem);
  }
  void pass(Verdict& v) {
    (*this)(v.bottleneck, v.cause, v.cure, v.predicted_rate, v.cores_to_feed, v.remarks);
  }
  void pass(GraphReport& r) { (*this)(r.stages, r.threads, r.rate, r.devices, r.verdict); }

  std::optional<std::string_view> unread_;
  std::string written_;
};

}  // namespace

std::string to_bytes(GraphReport report) {
  Archive archive;
  archive(report);
  return archive.take_written();
}

GraphReport report_from(std::string_view bytes) {
  Archive archive(bytes);
  GraphReport report;
  archive(report);
  return report;
}

}  // namespace millrace::detail
