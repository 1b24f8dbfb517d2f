#include <utility>

#include <millrace/models/detail/decoder.hpp>

namespace millrace::detail {

Branch Decoder::run_blocks(Tape& tape, int layers, bool recompute, Value& trunk,
                           const KeyValueCache& cache) const {
  return millrace::run_blocks(tape, trunk, layers, recompute,
                              [this, cache](Tape& on, int layer, Value& x, Branch branch) {
                                return run_block(on, layer, x, std::move(branch), cache);
                              });
}

Model DecoderPlan::model() const {
  Model made{.vocabulary = vocabulary};
  made.forward = [network = declare(made.parameters)](Tape& tape, const Value& ids) {
    return network->logits(tape, network->features(tape, ids, {}));
  };
  return made;
}

}  // namespace millrace::detail
