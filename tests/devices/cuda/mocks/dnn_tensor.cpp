#include "mocks/dnn_tensor.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>

#include "mocks/product.hpp"

namespace millrace::mocks::dnn {
namespace {

cudaDataType real_type(cudnnDataType_t type) {
  return type == CUDNN_DATA_FLOAT ? CUDA_R_32F : type == CUDNN_DATA_HALF ? CUDA_R_16F : CUDA_R_16BF;
}

/// The stride and size of each dimension above 1, innermost first.
std::vector<std::pair<std::int64_t, std::int64_t>> nesting(const Tensor& tensor) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < tensor.sizes.size(); ++axis) {
    if (tensor.sizes[axis] > 1) axes.emplace_back(tensor.strides[axis], tensor.sizes[axis]);
  }
  std::ranges::sort(axes);
  return axes;
}

}  // namespace

Tensor Tensor::from(const Call& call, const Descriptor& descriptor) {
  const Tensor tensor{descriptor.value<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
                      descriptor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
                      descriptor.value<std::int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
                      descriptor.list<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
                      descriptor.list<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES),
                      descriptor.value<bool>(CUDNN_ATTR_TENSOR_IS_VIRTUAL),
                      descriptor.value<bool>(CUDNN_ATTR_TENSOR_IS_BY_VALUE)};
  if (tensor.bits() == 0) call.breach("data type " + std::to_string(tensor.type) + " has no mock");
  if ((tensor.type == CUDNN_DATA_INT32 || tensor.type == CUDNN_DATA_BOOLEAN) &&
      !tensor.is_virtual) {
    call.breach("an int32 or boolean tensor in memory has no mock");
  }
  if (tensor.sizes.size() != tensor.strides.size() || tensor.sizes.size() > CUDNN_DIM_MAX) {
    call.breach("a tensor has up to 8 dimensions, and as many strides");
  }
  if (std::ranges::min(tensor.sizes) < 1 || std::ranges::min(tensor.strides) < 1) {
    call.breach("dimensions and strides must be positive");
  }
  if (tensor.alignment * 8 < tensor.bits() || !std::has_single_bit<std::size_t>(tensor.alignment)) {
    call.breach("an alignment is a power of two, and at least an element's size");
  }
  if (tensor.by_value && (tensor.is_virtual || tensor.elements() > 1)) {
    call.breach("a by-value tensor has one element, and is not virtual");
  }
  return tensor;
}

std::int64_t Tensor::elements() const {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

std::int64_t Tensor::bits() const {
  switch (type) {
    case CUDNN_DATA_INT64:
      return 64;
    case CUDNN_DATA_FLOAT:
    case CUDNN_DATA_INT32:
      return 32;
    case CUDNN_DATA_HALF:
    case CUDNN_DATA_BFLOAT16:
      return 16;
    case CUDNN_DATA_BOOLEAN:
      return 1;
    default:
      return 0;
  }
}

bool Tensor::is_real() const {
  return type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16;
}

bool Tensor::overlaps_itself() const {
  std::int64_t reach = 1;
  for (const auto& [stride, size] : nesting(*this)) {
    if (stride < reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

std::vector<std::pair<std::size_t, std::size_t>> Tensor::spans() const {
  std::int64_t length = 1;
  Integers outer_sizes;
  Integers outer_strides;
  for (const auto& [stride, size] : nesting(*this)) {
    if (stride == length) {
      length *= size;
    } else {
      outer_sizes.push_back(size);
      outer_strides.push_back(stride);
    }
  }
  std::vector<std::pair<std::size_t, std::size_t>> result;
  for (const std::int64_t start : offsets(outer_sizes, outer_strides)) {
    const std::int64_t first = start * bits() / 8;
    result.emplace_back(first, ((((start + length) * bits()) + 7) / 8) - first);
  }
  return result;
}

Values Tensor::read(const std::byte* data) const {
  if (type == CUDNN_DATA_INT64) {
    std::array<std::uint16_t, 4> pieces{};
    std::memcpy(pieces.data(), data, sizeof(pieces));
    return {pieces.begin(), pieces.end()};
  }
  Values values(elements());
  for (float* value = values.data(); const std::int64_t at : offsets(sizes, strides)) {
    *value++ = load(data, real_type(type), at);
  }
  return values;
}

void Tensor::write(const Values& values, std::byte* data) const {
  for (const float* value = values.data(); const std::int64_t at : offsets(sizes, strides)) {
    store(data, real_type(type), at, *value++);
  }
}

Integers offsets(const Integers& sizes, const Integers& strides) {
  Integers result{0};
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    const std::size_t inner = result.size();
    result.resize(inner * sizes[axis]);
    for (std::size_t i = inner; i < result.size(); ++i)
      result[i] = result[i - inner] + strides[axis];
  }
  return result;
}

Integers broadcast(const Call& call, const Tensor& input, const Tensor& output) {
  if (input.sizes.size() != output.sizes.size()) call.breach("the tensors' ranks differ");
  Integers strides(input.sizes.size());
  std::int64_t stride = 1;
  for (std::size_t axis = strides.size(); axis-- > 0; stride *= input.sizes[axis]) {
    if (input.sizes[axis] == 1) continue;
    if (input.sizes[axis] != output.sizes[axis]) call.breach("an input does not broadcast");
    strides[axis] = stride;
  }
  return strides;
}

void round_to(cudnnDataType_t type, Values& values) {
  if (type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16) return;
  alignas(float) std::byte narrow[sizeof(float)];
  for (float& value : values) {
    store(narrow, real_type(type), 0, value);
    value = load(narrow, real_type(type), 0);
  }
}

}  // namespace millrace::mocks::dnn
