#include <algorithm>
#include <bit>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/decoder.hpp>
#include <millrace/models/detail/device_tape.hpp>
#include <millrace/models/detail/layer_parts.hpp>
#include <millrace/models/generator.hpp>

namespace millrace {

class Generator::State {
 public:
  using Ids = std::span<const std::int32_t>;

  State(std::shared_ptr<Device> device, detail::DecoderPlan plan, Weights weights, DType real)
      : device_(std::move(device)),
        plan_(std::move(plan)),
        // With nothing to learn, the store holds the weights alone.
        training_{.frozen = {"*"}, .real = checked(real)},
        network_(plan_.declare(training_.model.parameters)),
        store_(device_, training_),
        tape_(device_, store_, real, false),
        staged_logits_(device_->allocate_pinned({plan_.vocabulary}, DType::f32)) {
    training_.model.parameters.check_fit(weights);
    store_.load({std::move(weights)});
    make_room(1);
  }

  const detail::DecoderPlan& plan() const { return plan_; }

  void check(Ids ids) const {
    if (ids.empty()) throw InputError("there is no token to go on from; give at least one");
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] >= 0 && ids[i] < plan_.vocabulary) continue;
      throw InputError(fmt::format(
          "the id {} at position {} is outside the model's vocabulary of {}; use the tokenizer "
          "that the model was trained with",
          ids[i], i, plan_.vocabulary));
    }
  }

  /// Valid until the next call.
  std::span<const float> next_logits(Ids ids) {
    check_fits(ids);
    make_room(std::ssize(ids));
    // The last token always runs, since its features are not kept.
    const std::int64_t shared =
        std::ranges::mismatch(cached_, ids.first(ids.size() - 1)).in1 - cached_.begin();
    cached_.resize(shared);
    const Tensor all = features(ids.subspan(shared), {caches_, shared}).tensor;
    const TensorView last = detail::as_matrix(all).rows(all.shape[1] - 1, 1);
    const Tensor logits = wide_logits({all.alias(last)});
    tape_.stream().copy(logits.slice(0, staged_logits_.shape), staged_logits_);
    tape_.stream().synchronize();
    cached_.assign(ids.begin(), ids.end());
    return staged_logits_.span<const float>();
  }

  std::vector<float> logits(Ids ids) {
    check_fits(ids);
    make_room(std::ssize(ids));
    const Tensor padded = wide_logits(features(ids, {}));
    std::vector<float> values(padded.elements());
    device_->download(padded, values.data());
    detail::drop_padding(values, padded.shape[-1], plan_.vocabulary);
    return values;
  }

 private:
  static DType checked(DType real) {
    if (real == DType::f32 || real == DType::bf16 || real == DType::f16) return real;
    throw InputError("a model cannot run in " + to_string(real));
  }

  /// A whole context may take gigabytes, so the room doubles as needed. The cache then fills anew.
  void make_room(std::int64_t tokens) {
    if (staged_ids_ && tokens <= staged_ids_.shape[0]) return;
    const auto doubled = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(tokens));
    const std::int64_t room = std::min(std::max<std::int64_t>(doubled, 1024), plan_.context);
    staged_ids_ = {};
    cached_.clear();
    caches_.clear();
    const Shape shape{2, plan_.key_heads, room, plan_.head_size};
    for (int i = 0; i < plan_.layers; ++i)
      caches_.push_back(device_->allocate(shape, training_.real));
    staged_ids_ = device_->allocate_pinned({room}, DType::i32);
  }

  void check_fits(Ids ids) const {
    check(ids);
    if (std::ssize(ids) <= plan_.context) return;
    throw InputError(fmt::format("{} tokens do not fit the model's context of {}; use fewer",
                                 ids.size(), plan_.context));
  }

  Value features(Ids ids, const detail::KeyValueCache& cache) {
    const Tensor input = tape_.take({1, std::ssize(ids)}, DType::i32);
    std::ranges::copy(ids, staged_ids_.as<std::int32_t>());
    tape_.stream().copy(staged_ids_.slice(0, input.shape), input);
    tape_.begin_pass(false, {});
    return network_->features(tape_, {input}, cache);
  }

  Tensor wide_logits(const Value& features) {
    Tensor logits = network_->logits(tape_, features).tensor;
    if (logits.type == DType::f32) return logits;
    Tensor wide = tape_.take(logits.shape, DType::f32);
    tape_.stream().run(ops::Convert{logits, wide});
    return wide;
  }

  std::shared_ptr<Device> device_;
  detail::DecoderPlan plan_;
  Training training_;
  std::shared_ptr<const detail::Decoder> network_;
  detail::ParameterStore store_;
  detail::DeviceTape tape_;
  Tensor staged_ids_, staged_logits_;
  std::vector<Tensor> caches_;        // by layer
  std::vector<std::int32_t> cached_;  // the tokens in them
};

Generator::Generator(std::shared_ptr<Device> device, const Gpt2Options& options, Weights weights,
                     DType real)
    : state_(std::make_shared<State>(std::move(device), detail::plan_of(options),
                                     std::move(weights), real)) {}

Generator::Generator(std::shared_ptr<Device> device, const LlamaOptions& options, Weights weights,
                     DType real)
    : state_(std::make_shared<State>(std::move(device), detail::plan_of(options),
                                     std::move(weights), real)) {}

std::vector<std::int32_t> Generator::generate(std::span<const std::int32_t> prompt,
                                              const GenerationOptions& options) {
  const std::int64_t context = state_->plan().context;
  state_->check(prompt);
  options.sampling.check(state_->plan().vocabulary);
  if (options.tokens < 0) throw InputError("the number of tokens to generate cannot be negative");
  if (options.slide < 0 || options.slide > context) {
    throw InputError(
        fmt::format("the window must slide by 0 to {} tokens, not by {}", context, options.slide));
  }
  const std::int64_t slide = options.slide > 0 ? options.slide : (context + 3) / 4;

  std::vector<std::int32_t> window(prompt.end() - std::min(std::ssize(prompt), context),
                                   prompt.end());
  std::vector<std::int32_t> drawn;
  Random random = random_for(options.seed, RandomUse::sample);
  while (std::ssize(drawn) < options.tokens) {
    drawn.push_back(draw_token(state_->next_logits(window), options.sampling, random));
    if (options.on_token && !options.on_token(drawn.back())) break;
    window.push_back(drawn.back());
    if (std::ssize(window) > context) window.erase(window.begin(), window.begin() + slide);
  }
  return drawn;
}

std::vector<float> Generator::next_logits(std::span<const std::int32_t> ids) {
  const std::span<const float> values = state_->next_logits(ids);
  return {values.begin(), values.end()};
}

std::vector<float> Generator::logits(std::span<const std::int32_t> ids) {
  return state_->logits(ids);
}

}  // namespace millrace
