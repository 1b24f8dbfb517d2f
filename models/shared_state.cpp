#include <cstring>
#include <type_traits>

#include <millrace/models/shared_state.hpp>

namespace millrace {
namespace {

/// Each call leaves rank 0's value as it is, and fills in the empty ones of the others.
class Sharing {
 public:
  explicit Sharing(Ranks& ranks) : ranks_(&ranks) {}

  void operator()(std::string& text) const { text = ranks_->broadcast(text, 0); }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void operator()(T& value) const {
    bytes(&value, sizeof value);
  }

  void operator()(Tensor& tensor) const {
    Shape shape = tensor.shape;
    (*this)(shape);
    if (!sends()) tensor = host_tensor(shape);
    bytes(tensor.data, tensor.bytes());
  }

  template <class T>
  void operator()(std::map<std::string, T>& values) const {
    std::size_t count = values.size();
    (*this)(count);
    for (auto next = values.begin(); count > 0; --count) {
      std::string name = sends() ? (next++)->first : "";
      (*this)(name);
      (*this)(values[name]);
    }
  }

  bool sends() const { return ranks_->rank() == 0; }

 private:
  void bytes(void* data, std::size_t size) const {
    const std::string got = ranks_->broadcast({static_cast<const char*>(data), size}, 0);
    if (!sends() && size > 0) std::memcpy(data, got.data(), size);
  }

  Ranks* ranks_;
};

}  // namespace

void broadcast(Ranks& ranks, ModelState& state) {
  if (ranks.size() == 1) return;
  const Sharing share(ranks);
  if (!share.sends()) state = {};
  share(state.weights);
  share(state.average);
  share(state.notes);
  share(state.stages);
  bool has_optimizer = state.optimizer.has_value();
  share(has_optimizer);
  if (!has_optimizer) return;
  OptimizerState& optimizer = share.sends() ? *state.optimizer : state.optimizer.emplace();
  share(optimizer.name);
  share(optimizer.slots);
  share(optimizer.update);
}

}  // namespace millrace
