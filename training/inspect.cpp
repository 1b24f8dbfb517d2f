#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/classes.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/inspect.hpp>

namespace millrace {
namespace {

std::vector<std::string> split_counts(const DataDescription& of) {
  std::vector<std::string> counts;
  const auto add = [&](const char* name, std::int64_t samples, std::int64_t tokens) {
    if (samples == 0) return;
    counts.push_back(fmt::format("{} {}", name, samples) +
                     (tokens > 0 ? fmt::format(" ({} tokens)", tokens) : ""));
  };
  add("train", of.train, of.train_tokens);
  add("val", of.val, of.val_tokens);
  if (of.val > 0 && !of.val_origin.empty()) counts.back() += " (" + of.val_origin + ")";
  add("test", of.test, 0);
  return counts;
}

}  // namespace

DataDescription inspect(const App& app, const TrainOptions& options) {
  const Run::State run(app, options, detail::Purpose::look);
  if (!run.data.warning.empty()) notice(run.data.warning);
  return run.data.description(run.options);
}

DataDescription describe_images(const ImageData& data, const std::string& source) {
  const auto size = [](const DatasetPtr& set) { return set ? set->size() : 0; };
  DataDescription description{.source = source,
                              .train = size(data.train),
                              .val = size(data.val),
                              .test = size(data.test),
                              .left_out = data.left_out};
  for (const ImageClass& one : data.classes) description.classes.push_back(one.name);
  if (!data.train) return description;
  for (const auto& members : class_members(*data.train, std::ssize(data.classes))) {
    description.class_counts.push_back(std::ssize(members));
  }
  return description;
}

std::string to_text(const DataDescription& description, std::size_t most) {
  std::string text;
  const auto add = [&](const std::string& line) { text += printable(line) + "\n"; };
  if (const auto counts = split_counts(description); !counts.empty())
    add("Samples: " + detail::some_of(counts, counts.size()));
  std::vector<std::string> classes = description.classes;
  for (std::size_t i = 0; i < std::min(classes.size(), description.class_counts.size()); ++i) {
    classes[i] += fmt::format(" ({})", description.class_counts[i]);
  }
  if (!classes.empty())
    add(fmt::format("{} classes: {}", classes.size(), detail::some_of(classes, most)));
  if (!description.target.empty()) {
    add("Target: " + description.target);
    add("Features: " + detail::some_of(description.features, most));
  }
  const std::vector<LeftOut>& left_out = description.left_out;
  for (std::size_t i = 0; i < std::min(left_out.size(), most); ++i) {
    const auto& [what, count, why] = left_out[i];
    add(fmt::format("Left out {}{}: {}", what, count == 1 ? "" : fmt::format(" ({})", count), why));
  }
  if (left_out.size() > most) {
    add(fmt::format("Left out {} more, which `millrace inspect` lists", left_out.size() - most));
  }
  return text;
}

}  // namespace millrace
