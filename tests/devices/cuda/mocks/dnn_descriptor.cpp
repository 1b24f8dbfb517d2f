#include "mocks/dnn_descriptor.hpp"

#include <algorithm>

#include "mocks/dnn_rules.hpp"

namespace millrace::mocks::dnn {
namespace {

/// Handles are numbers that are never used again.
std::map<cudnnBackendDescriptor_t, Descriptor>& live() {
  static auto* const all = new std::map<cudnnBackendDescriptor_t, Descriptor>;
  return *all;
}

/// Like cuDNN, it counts candidates when asked for the number, and hands out only those of the
/// first `requested` that fit the problem.
std::int64_t hand_out(const Call& call, const Rule& rule, const Attribute& attribute,
                      std::int64_t requested, const cudnnBackendDescriptor_t* targets) {
  const std::int64_t candidates = std::ssize(attribute.descriptors);
  if (requested == 0) return candidates;
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < std::min(requested, candidates); ++i) {
    if (!attribute.descriptors[i]) continue;
    Descriptor& target = find(call, targets[count++]);
    if (target.kind != rule.kind || target.finalized) {
      call.breach(std::string(rule.text) + " is read into fresh descriptors of its own kind");
    }
    target = *attribute.descriptors[i];
  }
  return count;
}

}  // namespace

float Descriptor::factor(Name name, float otherwise) const {
  const bool wide = has(name) && attributes.at(name).type == CUDNN_TYPE_DOUBLE;
  return wide ? static_cast<float>(value<double>(name)) : value(name, otherwise);
}

Descriptor& find(const Call& call, cudnnBackendDescriptor_t handle) {
  const auto found = live().find(handle);
  if (found == live().end()) call.breach("the descriptor was destroyed, or never made");
  return found->second;
}

const Descriptor& find_finalized(const Call& call, cudnnBackendDescriptor_t handle,
                                 cudnnBackendDescriptorType_t kind) {
  const Descriptor& descriptor = find(call, handle);
  if (descriptor.kind != kind) call.breach("a descriptor is of the wrong kind");
  if (!descriptor.finalized) call.breach("a descriptor is used before it is finalized");
  return descriptor;
}

void require_complete(const Call& call, const Descriptor& descriptor) {
  for (const Rule& rule : rules()) {
    if (rule.owner == descriptor.kind && rule.need == Need::required &&
        !descriptor.has(rule.name)) {
      call.breach(std::string(rule.text) + " is required");
    }
  }
}

}  // namespace millrace::mocks::dnn

using namespace millrace::mocks;
using namespace millrace::mocks::dnn;

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* descriptor) {
  static std::uintptr_t handles = 0x1000;
  const Call call(__func__);
  if (std::ranges::count(rules(), kind, &Rule::owner) == 0) {
    call.breach("descriptor kind " + std::to_string(kind) + " has no mock");
  }
  *descriptor = reinterpret_cast<cudnnBackendDescriptor_t>(++handles);
  live()[*descriptor] = {.kind = kind};
  ++machine().counters.live_descriptors;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  const Call call(__func__);
  find(call, descriptor);
  live().erase(descriptor);
  --machine().counters.live_descriptors;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  const Call call(__func__);
  Descriptor& owner = find(call, descriptor);
  const Rule& rule = rule_for(call, owner, name, type);
  const std::string text = rule.text;
  if (owner.finalized) call.breach(text + " is set after finalizing");
  if (rule.need == Need::read_only) call.breach(text + " can only be read");
  if (elements == nullptr || count < 1 || (count > 1 && !rule.many)) {
    call.breach(text + " is given the wrong number of elements");
  }
  Attribute attribute{type};
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (void* child : std::span(static_cast<const cudnnBackendDescriptor_t*>(elements), count)) {
      const auto kind = rule.kind == any_operation
                            ? find(call, child).kind
                            : static_cast<cudnnBackendDescriptorType_t>(rule.kind);
      attribute.descriptors.push_back(
          std::make_shared<Descriptor>(find_finalized(call, child, kind)));
    }
  } else {
    const auto* bytes = static_cast<const std::byte*>(elements);
    attribute.bytes.assign(bytes, bytes + (count * bytes_of(type)));
  }
  owner.attributes[name] = std::move(attribute);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t requested,
                                       int64_t* count, void* elements) {
  const Call call(__func__);
  const Descriptor& owner = find(call, descriptor);
  const Rule& rule = rule_for(call, owner, name, type);
  const std::string text = rule.text;
  if (!owner.finalized) call.breach(text + " is read before finalizing");
  if (name == CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION) {
    if (!owner.has(name)) return CUDNN_STATUS_NOT_SUPPORTED;
  } else if (rule.need != Need::read_only) {
    call.breach("reading " + text + " has no mock");
  }
  if (requested < 0 || (requested > 0 && elements == nullptr) || (rule.many && count == nullptr)) {
    call.breach("there is no room for " + text);
  }
  const Attribute& attribute = owner.attributes.at(name);
  auto found = static_cast<std::int64_t>(attribute.bytes.size() / bytes_of(type));
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    found = hand_out(call, rule, attribute, requested,
                     static_cast<const cudnnBackendDescriptor_t*>(elements));
  } else if (requested > 0) {
    found = std::min(found, requested);
    std::copy_n(attribute.bytes.begin(), found * bytes_of(type), static_cast<std::byte*>(elements));
  }
  if (count != nullptr) *count = found;
  return CUDNN_STATUS_SUCCESS;
}
