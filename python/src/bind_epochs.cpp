#include <atomic>

#include <unistd.h>

#include "bindings.hpp"
#include "epoch.hpp"

namespace millrace::python {
namespace {

std::vector<std::int64_t> vector_of(const Input<std::int64_t>& array) {
  return {array.data(), array.data() + array.size()};
}

std::vector<std::byte> vector_of(const nb::bytes& bytes) {
  const auto* const first = static_cast<const std::byte*>(bytes.data());
  return {first, first + bytes.size()};
}

std::optional<Output<std::uint8_t>> array_of(Memory memory) {
  if (!memory.bytes) return std::nullopt;
  auto* const data = reinterpret_cast<std::uint8_t*>(memory.bytes.get());
  return array_over(data, {memory.size}, std::move(memory.bytes));
}

/// Before 3.14, Python ends a thread that wants the GIL during its exit, by unwinding. That must
/// not reach frames that would use the interpreter or forbid it, so the thread stays here instead.
template <class Call>
auto parked_at_exit(const Call& call) {
  // Not a handler, which cannot take that unwinding while it runs within another handler.
  struct Guard {
    std::atomic<bool> has_returned = false;
    ~Guard() {
      while (!has_returned) pause();
    }
  } guard;
  const auto result = call();
  guard.has_returned = true;
  return result;
}

/// The caller keeps `function` alive, since a graph's threads must not drop a reference.
auto python_decoder(nb::handle function) {
  return [function](std::int64_t index) -> std::optional<Record> {
    PyGILState_STATE state = parked_at_exit(PyGILState_Ensure);
    const std::unique_ptr<PyGILState_STATE, void (*)(PyGILState_STATE*)> unlock(
        &state, [](PyGILState_STATE* held) { PyGILState_Release(*held); });
    const nb::object pixels = nb::steal(
        parked_at_exit([&] { return PyObject_CallFunction(function.ptr(), "l", index); }));
    if (!pixels.is_valid()) PyErr_Clear();
    if (!pixels.is_valid() || pixels.is_none()) return std::nullopt;
    return record_of(nb::cast<Input<std::uint8_t>>(pixels));
  };
}

void bind_options(nb::module_& module) {
  nb::class_<ImageCache>(module, "Cache").def(nb::init<std::int64_t>());
  // Not the pool itself, whose last holder may be a thread without the GIL.
  struct PoolHandle {
    std::shared_ptr<MemoryPool> pool = std::make_shared<MemoryPool>();
  };
  nb::class_<PoolHandle>(module, "Pool")
      .def(nb::init<>())
      .def("lend", [](PoolHandle& self, std::uintptr_t address, std::size_t size) {
        self.pool->lend(reinterpret_cast<std::byte*>(address), size);
      });
  nb::class_<EpochOptions>(module, "EpochOptions")
      .def("__init__", [](EpochOptions* self,
                          const PoolHandle& pool) { new (self) EpochOptions{.pool = pool.pool}; })
      .def_rw("sockets", &EpochOptions::sockets)
      .def_rw("threads", &EpochOptions::threads)
      .def_rw("fetches_ahead", &EpochOptions::fetches_ahead)
      .def_rw("depth", &EpochOptions::depth)
      .def_rw("queued_chunks", &EpochOptions::queued_chunks)
      .def_rw("chunk_size", &EpochOptions::chunk_size)
      .def("read_tokens",
           [](EpochOptions& self, const DatasetHandle& tokens) {
             self.dataset = tokens.dataset;
             self.holds_tokens = true;
           })
      .def("read_images",
           [](EpochOptions& self, const DatasetHandle& images,
              const std::vector<TransformHandle>& transforms) {
             self.dataset = images.dataset;
             self.decode.training = transforms_of(transforms);
           })
      .def("use_cache",
           [](EpochOptions& self, const ImageCache& cache) { self.decode.cache = cache; })
      .def("use_other_decoder",
           [](EpochOptions& self, nb::handle function) {
             self.decode.other_decoder = python_decoder(function);
           })
      .def("stack", [](EpochOptions& self, int channels,
                       const nb::bytes& table) { self.form = {channels, vector_of(table)}; })
      .def("erase", [](EpochOptions& self, float probability, std::array<double, 2> area,
                       std::array<double, 2> ratio, const nb::bytes& value) {
        self.form.value().erasures.push_back(
            {{probability, area[0], area[1], ratio[0], ratio[1]}, vector_of(value)});
      });
}

void bind_batch(nb::module_& module) {
  nb::class_<HostBatch>(module, "Batch")
      .def_ro("shape", &HostBatch::shape)
      .def_prop_ro("is_lent", [](const HostBatch& self) { return self.values.is_lent; })
      .def("ids", [](const HostBatch& self) { return python::array_of(self.ids); })
      .def("keys", [](const HostBatch& self) { return python::array_of(self.keys); })
      .def("values", [](const HostBatch& self) { return array_of(self.values); })
      .def("reply", [](const HostBatch& self) { return array_of(self.reply); })
      .def("boxes",
           [](const HostBatch& self) {
             std::vector<int> sides;
             for (const auto& [top, left, height, width] : self.boxes)
               sides.insert(sides.end(), {top, left, height, width});
             const std::size_t rows = self.ids.size();
             return python::array_of(std::move(sides), {rows, self.boxes.size() / rows, 4});
           })
      .def("take_images", [](HostBatch& self) {
        nb::list images;
        for (Image& image : std::exchange(self.images, {}))
          images.append(python::array_of(std::move(image)));
        return images;
      });
}

}  // namespace

void bind_epochs(nb::module_& module) {
  bind_options(module);
  bind_batch(module);
  nb::class_<Epoch>(module, "Epoch")
      .def("__init__",
           [](Epoch* self, const Input<std::int64_t>& indices, const Input<std::int64_t>& repeats,
              const Input<std::int64_t>& batch_sizes, std::uint64_t seed, std::int64_t epoch,
              const EpochOptions& options) {
             new (self) Epoch(
                 {vector_of(indices), vector_of(repeats), vector_of(batch_sizes), seed, epoch},
                 options);
           })
      .def("take", &Epoch::take)
      .def("cancel", &Epoch::cancel)
      .def("has_ended", &Epoch::has_ended)
      .def("fileno", &Epoch::descriptor)
      .def("report", &Epoch::report);
}

}  // namespace millrace::python
