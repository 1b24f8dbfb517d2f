#include <utility>

#include <millrace/models/detail/decoder.hpp>

namespace millrace::detail {

Branch Decoder::run_blocks(Tape& tape, int layers, bool recompute, Value& trunk,
                           const KeyValueCache& cache) const {
  Branch branch;
  for (int layer = 0; layer < layers; ++layer) {
    if (recompute && tape.is_training()) {
      const auto next = std::make_shared<Branch>();  // The segment outlives this call.
      trunk = tape.recompute(trunk, [this, layer, branch, next](Tape& on, Value x) {
        *next = add_branch_ahead(on, x, run_block(on, layer, x, branch, {}));
        return x;
      });
      branch = *next;
    } else {
      branch = run_block(tape, layer, trunk, std::move(branch), cache);
    }
  }
  return branch;
}

Model DecoderPlan::model() const {
  Model made{.vocabulary = vocabulary};
  made.forward = [network = declare(made.parameters)](Tape& tape, const Value& ids) {
    return network->logits(tape, network->features(tape, ids, {}));
  };
  return made;
}

}  // namespace millrace::detail
