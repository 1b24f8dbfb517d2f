#include <exception>

#include <millrace/base/error.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/pipeline/run_options.hpp>
#include <millrace/pipeline/threads.hpp>

#include "bindings.hpp"

namespace millrace::python {

Output<std::uint8_t> array_of(Image image) {
  const std::size_t height = image.height, width = image.width, channels = image.channels;
  return array_of(std::move(image.pixels), {height, width, channels});
}

Record record_of(const Input<std::uint8_t>& pixels) {
  if (pixels.ndim() != 3) throw InputError("an image must be [height, width, channels] bytes");
  const auto copy =
      std::make_shared<std::vector<std::uint8_t>>(pixels.data(), pixels.data() + pixels.size());
  return {.bytes = std::as_bytes(std::span(*copy)),
          .owner = copy,
          .height = static_cast<int>(pixels.shape(0)),
          .width = static_cast<int>(pixels.shape(1)),
          .channels = static_cast<int>(pixels.shape(2)),
          .pixel_reading = {.keeps_grey = true}};
}

nb::str text_of(const std::string& bytes) {
  PyObject* const text = PyUnicode_DecodeFSDefaultAndSize(bytes.data(), std::ssize(bytes));
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

std::string bytes_of(nb::handle path) {
  PyObject* converted = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&converted)) == 0)
    throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(converted);
  return {bytes.c_str(), bytes.size()};
}

namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("millrace._errors")
                                .attr(is_caused_by<InputError>(thrown) ? "InputError" : "Error");
    PyErr_SetObject(type.ptr(), text_of(error.what()).ptr());
  }
}

}  // namespace
}  // namespace millrace::python

NB_MODULE(_native, module) {
  namespace python = millrace::python;
  // A script may well end with a loader in a global or in a daemon thread.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::raise_in_python);
  python::bind_transforms(module);
  python::bind_datasets(module);
  python::bind_reports(module);
  python::bind_epochs(module);
  module.def("default_threads", &millrace::default_threads);
  module.def("default_memory_budget", &millrace::default_memory_budget);
  module.def("bytes_of_size", &millrace::bytes_of_size);
  module.def("end_worker_threads", &millrace::end_worker_threads);
}
