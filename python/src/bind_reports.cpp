#include <algorithm>
#include <chrono>
#include <limits>

#include <millrace/base/error.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/stages/image_cache.hpp>
#include <millrace/training/report.hpp>

#include "bindings.hpp"
#include "loop_report.hpp"

namespace millrace::python {
namespace {

/// How many times as fast these images would be transformed from a cache, and their mean size
/// there.
std::optional<std::pair<double, double>> gain_of_cache(const DatasetHandle& images,
                                                       const std::vector<TransformHandle>& handles,
                                                       const std::vector<std::int64_t>& indices) {
  const std::vector<Transform> transforms = transforms_of(handles);
  const auto time = [&](const Record& record, std::int64_t index) {
    Random random(index);
    const auto began = std::chrono::steady_clock::now();
    decode_image(record, transforms, random);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  };
  double present = 0, cached = 0, bytes = 0, count = 0;
  for (const std::int64_t index : indices) {
    try {
      const Record record = images.dataset->get(index);
      if (record.channels > 0) continue;
      const Record raw = ImageCache(std::numeric_limits<std::int32_t>::max()).keep(0, 0, record);
      present += time(record, index);
      cached += time(raw, index);
      bytes += static_cast<double>(raw.bytes.size());
      ++count;
    } catch (const InputError&) {
      continue;  // the loader itself reports bad samples
    }
  }
  if (count == 0) return std::nullopt;
  return std::pair(present / cached, bytes / count);
}

std::string text_of_bandwidth(std::optional<double> bytes_per_second) {
  return bytes_per_second ? readable_bandwidth(*bytes_per_second) : "";
}

}  // namespace

void bind_reports(nb::module_& module) {
  nb::class_<Cure>(module, "Cure")
      .def("__init__",
           [](Cure* self, std::string text, double speed_up) {
             new (self) Cure{.text = std::move(text), .speed_up = speed_up};
           })
      .def_ro("text", &Cure::text)
      .def_ro("predicted_rate", &Cure::predicted_rate);
  nb::class_<StageReport>(module, "StageReport")
      .def_ro("name", &StageReport::name)
      .def_ro("busy", &StageReport::busy)
      .def_prop_ro("waits_for_store", &StageReport::waits_for_store)
      .def_prop_ro("is_remote", [](const StageReport& self) { return self.store.is_remote; })
      .def_prop_ro(
          "bandwidth",
          [](const StageReport& self) { return text_of_bandwidth(self.store.bytes_per_second); })
      .def_ro("concurrency", &StageReport::concurrency);
  nb::class_<GraphReport>(module, "Report")
      .def_ro("stages", &GraphReport::stages)
      .def_prop_ro("bottleneck", [](const GraphReport& self) { return self.verdict.bottleneck; })
      .def_prop_ro("cures", [](const GraphReport& self) { return self.verdict.cures; })
      .def_prop_ro("cores_to_feed",
                   [](const GraphReport& self) { return self.verdict.cores_to_feed; })
      .def_prop_ro(
          "bandwidth_to_feed",
          [](const GraphReport& self) { return text_of_bandwidth(self.verdict.bandwidth_to_feed); })
      .def("reword",
           [](GraphReport& self, std::string cause, std::vector<std::string> remarks) {
             self.verdict.cause = std::move(cause);
             self.verdict.remarks = std::move(remarks);
           })
      .def("text", [](const GraphReport& self) { return to_text(self); })
      .def("html",
           [](const GraphReport& self) { return to_html(self, {"Millrace's DataLoader"}); });
  nb::class_<LoopTimes>(module, "LoopTimes")
      .def(nb::init<>())
      .def_rw("seconds", &LoopTimes::seconds)
      .def_rw("waited", &LoopTimes::waited)
      .def_rw("samples", &LoopTimes::samples)
      .def_rw("batches", &LoopTimes::batches)
      .def_rw("python_seconds", &LoopTimes::python_seconds)
      .def_rw("python_cpu_seconds", &LoopTimes::python_cpu_seconds)
      .def_rw("workers", &LoopTimes::workers)
      .def_rw("cores", &LoopTimes::cores);
  nb::class_<EpochReports>(module, "EpochReports")
      .def(nb::init<>())
      .def(nb::init<const EpochReports&>())
      .def("add", &EpochReports::add)
      .def("with_loop", [](const EpochReports& self, const LoopTimes& loop, std::string more_text,
                           int more_threads, std::vector<Cure> decode_cures) {
        return self.with_loop(loop, {std::move(more_text), more_threads}, std::move(decode_cures));
      });
  module.def("gain_of_cache", gain_of_cache, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace millrace::python
