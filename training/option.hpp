#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace millrace {

/// What a change of an option does to a run that is resumed.
enum class Effect : std::uint8_t {
  /// It may change the weights or the scores.
  results,
  /// It changes only the speed or the files, or names something that is compared by content.
  none
};

/// How long a run keeps an option when it is resumed without it.
enum class Lifetime : std::uint8_t {
  run,
  /// Until --devices or --threads changes.
  machine,
  /// For one start only.
  start
};

/// Texts are literals. Those that name another option give its key in config.toml, as "optimizer".
struct OptionTraits {
  double least = -std::numeric_limits<float>::max();
  double most = std::numeric_limits<float>::max();
  Effect effect = Effect::results;
  Lifetime lasts = Lifetime::run;
  /// Ranks may give it different values. That holds for every path.
  bool per_rank = false;
  /// It is stored as an absolute path, and an export leaves it out.
  bool is_path = false;
  /// Values that are no path, as "char|bpe".
  std::string_view or_names;
  bool may_be_empty = false;
  /// `eval` and `predict` take it too.
  bool for_inference = false;
  /// It says how the data is read, so `eval` reads the run's own data with the run's value.
  bool reads_data = false;
  /// It belongs to the choice that this other option makes. A stored value goes when that changes.
  std::string_view part_of;
  /// The choices that it has an effect with, as "adam|adamw"; empty for all.
  std::string_view only_with;
  /// A stored value goes when this other option is given.
  std::string_view yields_to;
};

/// Common traits.
inline constexpr OptionTraits no_effect{.effect = Effect::none};
inline constexpr OptionTraits inference_too{.for_inference = true};
inline constexpr OptionTraits of_reading{.for_inference = true, .reads_data = true};

/// A flag, and the variable that takes its value. The command line, config files, `--help`, the
/// range checks and the comparisons between starts and between ranks all come from it.
struct Option {
  using Field = std::variant<bool*, int*, std::int64_t*, std::uint64_t*, float*, double*,
                             std::string*, std::optional<std::int64_t>*, std::optional<double>*,
                             std::optional<std::string>*, std::vector<std::int64_t>*,
                             std::vector<double>*, std::vector<std::string>*>;

  /// `flags` are separated by commas, a long one first: "--epochs,-e". `value` stands for the value
  /// in the help, as "N"; one such as "sgd|adam" lists the only values allowed.
  Option(Field field, std::string_view flags, std::string_view value, std::string_view help,
         const OptionTraits& traits = {});

  /// The first flag, and the same without its dashes, as config.toml has it.
  std::string flag() const;
  std::string key() const;

  Field field;
  std::string flags, value, help;
  OptionTraits traits;
  /// Its heading in the help.
  std::string group = "Options";
};

using Options = std::vector<Option>;

/// The lists as one, under a heading if that is not empty.
Options joined(std::initializer_list<Options> lists, std::string_view group = "");

/// Throws an `InputError` that names the first flag whose value is not allowed.
void check_values(const Options& options);

}  // namespace millrace
