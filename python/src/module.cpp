#include <nanobind/nanobind.h>

#include <millrace/pipeline/run_options.hpp>

NB_MODULE(_native, module) {
  module.def("default_memory_budget", &millrace::default_memory_budget);
}
