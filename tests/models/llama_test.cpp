// Llama in the real graph on the test devices, against Hugging Face.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/models/generator.hpp>

#include "devices/support/test_devices.hpp"
#include "fixtures/closeness.hpp"
#include "fixtures/fixture.hpp"
#include "models/language_steps.hpp"
#include "models/tiny_llama.hpp"

namespace millrace::testing {
namespace {

TEST_CASE("a Llama's logits are Hugging Face's, also from the cache", "[llama]") {
  const std::string name = GENERATE("tied", "untied");
  const LlamaOptions options = tiny_llama(name);
  Generator generator(test_devices()[0], options, recorded_weights(llama(options)));
  const std::vector<double> expected = Fixture("llama")[name]["logits"].values();
  const auto ids = tiny_gpt2_tokens(1, 0, options.context);
  CHECK_CLOSE(generator.logits(ids), expected, {1e-5});
  for (const int length : {5, 6, 7, 12, 1, 11}) {
    const auto row = expected.begin() + ((length - 1) * options.vocabulary);
    CHECK_CLOSE(generator.next_logits(std::span(ids).first(length)),
                std::vector(row, row + options.vocabulary), {1e-5});
  }
}

TEST_CASE("a Llama's gradients and ten AdamW steps follow Hugging Face's", "[llama]") {
  const std::string name = GENERATE("tied", "untied");
  const Fixture expected = Fixture("llama")[name];
  Experiment experiment = language_step(llama(tiny_llama(name)));
  CHECK_CLOSE(digests_of(gradients_of(run(experiment, test_devices()))),
              expected["gradients"].values(), {2e-6, 2e-6});

  experiment.training.optimizer =
      AdamW{.lr = 0.01, .beta2 = 0.95, .epsilon = 1e-3, .weight_decay = 0.1};
  experiment.training.groups = {{.patterns = {"*norm.weight"}, .weight_decay = 0}};
  experiment.sampling.epochs = 10;
  const Outcome outcome = run(experiment, test_devices());
  CHECK_CLOSE(outcome.losses(), expected["losses"].values(), {2e-6, 2e-6});
  CHECK_CLOSE(digests_of(outcome.last.weights), expected["weights"].values(), {2e-6, 2e-6});
}

TEST_CASE("recomputing a Llama's blocks changes no bit, and its steps are prepared", "[llama]") {
  const auto steps = [](bool recompute) {
    LlamaOptions options = tiny_llama("untied");
    options.dropout = 0.25F;
    options.recompute = recompute;
    Experiment experiment = language_step(llama(options));
    experiment.sampling.epochs = 2;
    return experiment;
  };
  CHECK_CLOSE(run(steps(true), test_devices()).weights(),
              run(steps(false), test_devices()).weights());
  check_steps_are_prepared(steps(true), open_test_devices());
}

TEST_CASE("a Llama in 16 bits stays near the CPU's steps", "[llama]") {
  Experiment experiment = language_step(llama(tiny_llama("tied")));
  experiment.sampling.epochs = 3;
  const Outcome exact = run(experiment, open_devices("cpu"));
  const DType real = experiment.training.real = GENERATE(DType::bf16, DType::f16);
  experiment.training.loss_scaling.initial = 1024;
  const Outcome outcome = run(experiment, test_devices());
  CHECK_CLOSE(outcome.losses(), exact.losses(),
              {.relative = real == DType::bf16 ? 0x1p-7 : 0x1p-10});
  CHECK(outcome.losses() != exact.losses());
}

}  // namespace
}  // namespace millrace::testing
