#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <millrace/datasets/store/location.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// What an object was when it was listed. Each later reply must agree.
struct ObjectState {
  std::int64_t size = 0;
  /// As the headers ETag and Last-Modified have them; either may be empty.
  std::string etag, modified;
};

ObjectPtr remote_object(std::shared_ptr<const Location> location, ObjectState state);

struct ProbedObject {
  /// Null if the reply has a failure.
  ObjectPtr object;
  GetReply reply;
};

/// Asks for the first byte, since an address that is signed for GET refuses HEAD.
ProbedObject probe_object(const std::shared_ptr<const Location>& location, bool was_reached);

}  // namespace millrace::detail
