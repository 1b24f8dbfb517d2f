#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/token_sampling.hpp>

namespace millrace {
namespace {

struct Candidate {
  std::int32_t token;
  float logit;
  double weight = 0;  // in proportion to its probability
};

using Candidates = std::vector<Candidate>;

constexpr auto is_likelier = [](const Candidate& left, const Candidate& right) {
  return left.logit > right.logit || (left.logit == right.logit && left.token < right.token);
};

Candidates candidates_from(std::span<const float> logits, std::span<const std::int32_t> banned) {
  Candidates all(logits.size());
  for (std::int32_t token = 0; token < std::ssize(logits); ++token) {
    if (!std::isfinite(logits[token])) {
      throw Error(fmt::format(
          "the logit of token {} is {}; the weights are damaged, or too large for this precision",
          token, logits[token]));
    }
    all[token] = {token, logits[token]};
  }
  for (const std::int32_t token : banned) all[token].token = -1;
  std::erase_if(all, [](const Candidate& candidate) { return candidate.token < 0; });
  return all;
}

// Keeps the fewest likeliest whose weights reach `wanted`, and gives their sum. A heap orders only
// those, which are usually few.
double keep_nucleus(Candidates& all, double wanted) {
  const auto is_rarer = [](const Candidate& one, const Candidate& other) {
    return is_likelier(other, one);
  };
  std::ranges::make_heap(all, is_rarer);
  auto kept = all.end();
  double sum = 0;
  while (kept != all.begin() && sum < wanted) {
    std::pop_heap(all.begin(), kept, is_rarer);
    sum += (--kept)->weight;
  }
  all.erase(all.begin(), kept);
  return sum;
}

}  // namespace

void TokenSampling::check(std::int64_t vocabulary) const {
  if (!std::isfinite(temperature) || temperature < 0) {
    throw InputError(
        fmt::format("the temperature must be finite and not negative, but is {}", temperature));
  }
  if (top_k < 0) throw InputError(fmt::format("top-k must not be negative, but is {}", top_k));
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1) {
    throw InputError(fmt::format("top-p must be above 0 and at most 1, but is {}", top_p));
  }
  std::vector<bool> is_banned(vocabulary);
  for (const std::int32_t token : banned) {
    if (token < 0 || token >= vocabulary) {
      throw InputError(
          fmt::format("the banned id {} is outside the vocabulary of {}", token, vocabulary));
    }
    is_banned[token] = true;
  }
  if (std::ranges::all_of(is_banned, [](bool is) { return is; })) {
    throw InputError("every token is banned, so none can be drawn");
  }
}

std::int32_t draw_token(std::span<const float> logits, const TokenSampling& sampling,
                        Random& random) {
  sampling.check(std::ssize(logits));
  Candidates all = candidates_from(logits, sampling.banned);
  const Candidate best = *std::ranges::min_element(all, is_likelier);
  if (sampling.temperature == 0) return best.token;

  if (sampling.top_k > 0 && sampling.top_k < std::ssize(all)) {
    std::ranges::partial_sort(all, all.begin() + sampling.top_k, is_likelier);
    all.resize(sampling.top_k);
  }
  double sum = 0;
  for (Candidate& candidate : all) {
    candidate.weight = std::exp((double{candidate.logit} - best.logit) / sampling.temperature);
    sum += candidate.weight;
  }
  if (sampling.top_p < 1) sum = keep_nucleus(all, sampling.top_p * sum);

  double left = random.uniform() * sum;
  for (const Candidate& candidate : all) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return best.token;  // rounding left a trace of the sum over
}

}  // namespace millrace
