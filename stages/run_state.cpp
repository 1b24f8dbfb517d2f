#include <nlohmann/json.hpp>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/error.hpp>
#include <millrace/stages/run_state.hpp>

namespace millrace {

// These names are part of the checkpoint format.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, steps, epochs, samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunState::Best, metric, value, step, epoch, epochs_since)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunState, position, loss_sum, count, correct)

RunState RunState::from_notes(const std::map<std::string, std::string>& notes) {
  const auto found = notes.find("run");
  if (found == notes.end()) return {};
  try {
    const auto json = detail::parse_json(found->second);
    auto state = json.get<RunState>();
    state.learning_rate = json.value("learning_rate", 0.0);
    if (json.contains("best")) {
      state.best = json["best"].get<Best>();
      state.best->samples = json["best"].value("samples", std::int64_t{0});
      state.best->is_average = json["best"].value("is_average", false);
    }
    if (json.contains("best_accuracy")) state.best_accuracy = json["best_accuracy"].get<double>();
    const auto [steps, epochs, samples] = state.position;
    if (std::min({steps, epochs, samples}) < 0) throw std::range_error("it is before the start");
    return state;
  } catch (const std::exception& error) {
    throw InputError(std::string("the checkpoint's position is damaged: ") + error.what());
  }
}

void RunState::to_notes(std::map<std::string, std::string>& notes) const {
  nlohmann::json json = *this;
  json["learning_rate"] = learning_rate;
  if (best) json["best"] = *best;
  if (best) json["best"]["samples"] = best->samples;
  if (best && best->is_average) json["best"]["is_average"] = true;
  if (best_accuracy) json["best_accuracy"] = *best_accuracy;
  notes["run"] = json.dump();
}

}  // namespace millrace
