#include <array>
#include <optional>

#include "bindings.hpp"

namespace millrace::python {
namespace {

using Range = std::array<double, 2>;

void bind_geometry(nb::module_& module) {
  module.def("resize", [](int size, int width, int max_size, Interpolation interpolation,
                          bool antialias, Arithmetic arithmetic) {
    return TransformHandle{Resize{.size = size,
                                  .interpolation = interpolation,
                                  .width = width,
                                  .max_size = max_size,
                                  .arithmetic = arithmetic,
                                  .antialias = antialias}};
  });
  module.def("random_resized_crop", [](int height, int width, Range area, Range ratio,
                                       Interpolation interpolation, bool antialias,
                                       Arithmetic arithmetic) {
    return TransformHandle{RandomResizedCrop{height, area[0], area[1], ratio[0], ratio[1],
                                             interpolation, width, arithmetic, antialias}};
  });
  module.def("center_crop",
             [](int height, int width) { return TransformHandle{CenterCrop{height, width}}; });
  module.def("random_crop", [](int height, int width, std::array<int, 4> sides, bool pad_if_needed,
                               Colour fill, PaddingMode mode, bool v2) {
    return TransformHandle{RandomCrop{height, 0, width, sides, pad_if_needed, fill, mode, v2}};
  });
  module.def("flip", [](double probability, bool vertical) {
    return TransformHandle{Flip{probability, vertical}};
  });
}

void bind_augmentations(nb::module_& module) {
  module.def("auto_augment", [](AutoAugment::Policy policy, Interpolation interpolation,
                                Colour fill, Arithmetic arithmetic, bool v2) {
    return TransformHandle{AutoAugment{policy, interpolation, fill, arithmetic, v2}};
  });
  module.def("trivial_augment_wide", [](int bins, Interpolation interpolation, Colour fill,
                                        Arithmetic arithmetic, bool v2) {
    return TransformHandle{TrivialAugmentWide{interpolation, bins, fill, arithmetic, v2}};
  });
  module.def("rand_augment",
             [](int operations, int magnitude, int bins, Interpolation interpolation, Colour fill,
                Arithmetic arithmetic, bool v2) {
               return TransformHandle{
                   RandAugment{operations, magnitude, bins, interpolation, fill, arithmetic, v2}};
             });
  module.def("color_jitter", [](Range brightness, Range contrast, Range saturation, Range hue,
                                Arithmetic arithmetic) {
    return TransformHandle{ColorJitter{brightness, contrast, saturation, hue, arithmetic}};
  });
}

}  // namespace

std::vector<Transform> transforms_of(const std::vector<TransformHandle>& handles) {
  std::vector<Transform> transforms;
  transforms.reserve(handles.size());
  for (const TransformHandle& handle : handles) transforms.push_back(handle.transform);
  return transforms;
}

void bind_transforms(nb::module_& module) {
  nb::enum_<Interpolation>(module, "Interpolation")
      .value("nearest", Interpolation::nearest)
      .value("bilinear", Interpolation::bilinear)
      .value("bicubic", Interpolation::bicubic);
  nb::enum_<Arithmetic>(module, "Arithmetic")
      .value("pillow", Arithmetic::pillow)
      .value("tensor", Arithmetic::tensor)
      .value("pillow_13", Arithmetic::pillow_13);
  nb::enum_<PaddingMode>(module, "PaddingMode")
      .value("constant", PaddingMode::constant)
      .value("edge", PaddingMode::edge)
      .value("reflect", PaddingMode::reflect)
      .value("symmetric", PaddingMode::symmetric);
  nb::enum_<AutoAugment::Policy>(module, "Policy")
      .value("imagenet", AutoAugment::Policy::imagenet)
      .value("cifar10", AutoAugment::Policy::cifar10)
      .value("svhn", AutoAugment::Policy::svhn);
  nb::class_<TransformHandle>(module, "Transform")
      .def("__call__",
           [](const TransformHandle& handle, const Input<std::uint8_t>& pixels, std::uint64_t key) {
             Random random(key);
             return array_of(decode_image(record_of(pixels), {handle.transform}, random));
           });
  bind_geometry(module);
  bind_augmentations(module);
}

}  // namespace millrace::python
