#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <millrace/devices/memory_pool.hpp>
#include <millrace/models/detail/mixer.hpp>
#include <millrace/models/detail/parameter_store.hpp>
#include <millrace/models/tape.hpp>

namespace millrace::detail {

/// The tape of one device. Backward goes an entry at a time, so that its caller can send each
/// gradient on as soon as it is final.
class DeviceTape final : public Tape {
 public:
  DeviceTape(const std::shared_ptr<Device>& device, const ParameterStore& store, DType real,
             bool shares_statistics);

  /// Whether the next write to each gradient adds to it, or overwrites it.
  void begin_gradients(bool accumulate);
  void begin_pass(bool is_training, const TensorView& sample_keys);
  /// For the rest of the pass, `mix_batch` mixes what is made of this `input`.
  void mix_with(const Mixer& mixer, const TensorView& input, const TensorView& classes) {
    mixed_ = {&mixer, input, classes};
  }
  bool has_mixed() const { return mixed_.is_done; }

  /// Until this call, a pass only notes its sums over the replicas and starts no collective.
  void meet_peers() { has_met_peers_ = true; }
  /// In place of a training pass: adds zeros to each sum of the pass that was noted last.
  void sit_out();
  /// While it is set, `sum` is called in place of each collective.
  void divert_sums(std::function<void(const TensorView&)> sum) { diverted_sum_ = std::move(sum); }
  /// Sums over the replicas, between the compute stream's ops.
  void all_reduce(const TensorView& values);

  /// Takes back the latest entry. False if there is none left.
  bool step_back();
  /// Whether no entry that is left uses this parameter.
  bool is_final(int parameter) const { return uses_[parameter] == 0; }
  /// Zeroes the parameter's gradient if no pass of this step has written it.
  void complete_gradient(int parameter);

  Stream& stream() override { return *stream_; }
  bool is_training() const override { return is_training_; }
  DType real() const override { return real_; }
  Tensor take(const Shape& shape, DType type) override { return pool_.take(shape, type); }
  TensorView weights(Parameter parameter) const override { return store_->weights(parameter); }
  TensorView wide_weights(Parameter parameter) const override {
    return store_->wide_weights(parameter);
  }
  bool learns(Parameter parameter) const override;
  ops::Observation observation_of(Parameter statistic) const override;
  bool shares_statistics() const override { return shares_statistics_ && is_training_; }
  void sum_over_replicas(const TensorView& values) override;
  TensorView sample_keys() const override { return sample_keys_; }
  std::uint32_t next_random_site() override { return random_sites_++; }
  void mix_batch(const TensorView& input, const TensorView& values) override;
  Value record(Tensor output, std::initializer_list<Value> inputs,
               std::initializer_list<Parameter> parameters, Backward backward) override;
  Value recompute(const Value& input, const Segment& segment) override;
  void add_gradient(const Value& input, Tensor gradient) override;
  Tensor withdraw_gradient(const Value& input) override;
  Tensor reclaim_gradient(const Value& input) override;
  ParameterGradient gradient_of(Parameter parameter) override;

 private:
  struct Entry {
    Backward backward;
    std::size_t first_use = 0;  // in `used_`
    Tensor gradient;
  };

  struct MixedBatch {
    const Mixer* mixer = nullptr;
    TensorView input, classes;
    bool is_done = false;
  };

  Stream* stream_;
  Stream* communication_;
  const ParameterStore* store_;
  DType real_;
  MemoryPool pool_;

  bool shares_statistics_;
  bool has_met_peers_ = false;
  std::vector<Shape> sums_;  // of a training pass, in order
  std::function<void(const TensorView&)> diverted_sum_;

  bool is_training_ = false;
  TensorView sample_keys_;
  MixedBatch mixed_;
  std::uint32_t random_sites_ = 0;
  std::vector<Entry> entries_;
  std::vector<int> used_;      // the entries' parameters, in order
  std::vector<int> uses_;      // by parameter
  std::vector<bool> written_;  // by parameter
};

}  // namespace millrace::detail
