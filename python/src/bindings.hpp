#pragma once

// The module's parts. _native.pyi has their signatures for mypy.

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <millrace/datasets/transforms.hpp>

namespace millrace::python {

namespace nb = nanobind;

template <class T>
using Input = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
template <class T>
using Output = nb::ndarray<nb::numpy, T>;

/// Handles, so that no type of the library's needs Python's reference count to be dropped.
struct DatasetHandle {
  DatasetPtr dataset;
};
struct TransformHandle {
  Transform transform;
};

/// An array over `data`, which `owner` keeps alive.
template <class T, class Owner>
Output<T> array_over(T* data, const std::vector<std::size_t>& shape, Owner owner) {
  const nb::capsule capsule(new Owner(std::move(owner)),
                            [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  return {data, shape.size(), shape.data(), capsule};
}

template <class T>
Output<T> array_of(std::vector<T> values, std::vector<std::size_t> shape = {}) {
  if (shape.empty()) shape = {values.size()};
  T* const data = values.data();
  return array_over(data, shape, std::move(values));
}

/// Both are [height, width, channels]. A record has its own copy.
Output<std::uint8_t> array_of(Image image);
Record record_of(const Input<std::uint8_t>& pixels);

std::vector<Transform> transforms_of(const std::vector<TransformHandle>& handles);

/// Paths and names need not be UTF-8.
nb::str text_of(const std::string& bytes);
std::string bytes_of(nb::handle path);

void bind_datasets(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_epochs(nb::module_& module);
void bind_reports(nb::module_& module);

}  // namespace millrace::python
