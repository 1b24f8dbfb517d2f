#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/name_meaning.hpp>

namespace millrace::detail::layouts {
namespace {

enum class WordKind : std::uint8_t {
  unknown,
  train,
  val,
  test,
  filler,
  portion,
  images,
  maybe_annotation,
  annotation,
  unlabelled
};

WordKind kind_of_word(std::string_view word) {
  static const auto kinds = [] {
    using enum WordKind;
    std::map<std::string_view, WordKind> all;
    for (auto [kind, words] : std::to_array<std::pair<WordKind, std::string_view>>(
             {{train,
               "train training trn trainval entrenamiento entrainement treino treinamento 训练 "
               "训练集"},
              {val,
               "val valid validation validate validating dev eval evaluation holdout validacion "
               "validacao 验证 验证集"},
              {test, "test testing tst prueba teste 测试 测试集"},
              {filler, "set sets split folder dir files all final full public private new v"},
              {portion, "part batch fold shard chunk"},
              {images,
               "images image imgs img jpeg jpg png photos pictures pics data dataset input inputs "
               "raw original originals frames scans"},
              {maybe_annotation,
               "mask masks label labels gt meta metadata seg segmentation target targets depth "
               "matte mattes"},
              {annotation,
               "annotation annotations annot groundtruth trimap trimaps segmentations "
               "segmentationclass segmentationobject"},
              {unlabelled,
               "unlabeled unlabelled pred predict prediction predictions inference"}})) {
      while (!words.empty()) {
        const std::string_view one = words.substr(0, words.find(' '));
        all.emplace(one, kind);
        words.remove_prefix(std::min(one.size() + 1, words.size()));
      }
    }
    return all;
  }();
  const auto found = kinds.find(word);
  return found == kinds.end() ? WordKind::unknown : found->second;
}

SplitRole role_of_word(WordKind kind) {
  if (kind == WordKind::train) return SplitRole::train;
  if (kind == WordKind::val) return SplitRole::val;
  return kind == WordKind::test ? SplitRole::test : SplitRole::none;
}

/// Appends the known words that `letters` are made of, if they are made of no others.
bool append_known_words(std::string_view letters, std::vector<std::string>& words) {
  constexpr std::size_t longest = 32;
  if (letters.size() > longest) return false;
  for (std::size_t length = letters.size(); length > 0; --length) {
    if (kind_of_word(letters.substr(0, length)) == WordKind::unknown) continue;
    words.emplace_back(letters.substr(0, length));
    if (length == letters.size() || append_known_words(letters.substr(length), words)) return true;
    words.pop_back();
  }
  return false;
}

/// The runs of letters, cut where a capital starts a word.
std::vector<std::string> runs_of_letters(std::string_view name) {
  const auto is_capital = [&](std::size_t at) { return name[at] >= 'A' && name[at] <= 'Z'; };
  const auto is_small = [&](std::size_t at) {
    return at < name.size() && name[at] >= 'a' && name[at] <= 'z';
  };
  std::vector<std::string> runs(1);
  for (std::size_t at = 0; at < name.size(); ++at) {
    const bool is_letter =
        is_capital(at) || is_small(at) || static_cast<unsigned char>(name[at]) >= 0x80;
    const bool starts = at > 0 && is_capital(at) && (is_small(at - 1) || is_small(at + 1));
    if (!is_letter || starts) runs.emplace_back();
    if (is_letter) runs.back() += lower_case(name.substr(at, 1));
  }
  std::erase(runs, "");
  return runs;
}

}  // namespace

std::vector<std::string> name_words(std::string_view name) {
  const std::vector<std::string> runs = runs_of_letters(name);
  std::vector<std::string> words;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    // As in `ground_truth` and `SegmentationClass`.
    if (i + 1 < runs.size() && kind_of_word(runs[i] + runs[i + 1]) != WordKind::unknown) {
      words.push_back(runs[i] + runs[i + 1]);
      ++i;
    } else if (!append_known_words(runs[i], words)) {
      words.push_back(runs[i]);
    }
  }
  return words;
}

NameMeaning::NameMeaning(std::string_view name) {
  for (const std::string& word : name_words(name)) {
    const WordKind kind = kind_of_word(word);
    if (role == SplitRole::none && role_of_word(kind) != SplitRole::none) {
      role = role_of_word(kind);
      continue;
    }
    rest += word;
    is_generic = is_generic && kind != WordKind::unknown;
    says_images = says_images || kind == WordKind::images;
    annotates = annotates || kind == WordKind::annotation;
    may_annotate = may_annotate || annotates || kind == WordKind::maybe_annotation;
    is_unlabelled = is_unlabelled || kind == WordKind::unlabelled;
  }
  for (const std::string_view word :
       {"training", "train", "validation", "val", "testing", "test"}) {
    if (role != SplitRole::none || !(rest.starts_with(word) || rest.ends_with(word))) continue;
    role = role_of_word(kind_of_word(word));
    rest.erase(rest.starts_with(word) ? 0 : rest.size() - word.size(), word.size());
    is_fragment = true;
  }
}

bool names_loose_images(std::string_view name) {
  const NameMeaning meaning(name);
  if (meaning.is_unlabelled || (meaning.is_split() && meaning.role != SplitRole::train)) {
    return true;
  }
  // `photos`, `raw` and `original` are often classes.
  const auto is_loose = [](const std::string& word) {
    return is_one_of(word, {"sample", "samples", "example", "examples", "demo", "preview",
                            "previews", "unsorted", "assets", "output", "outputs", "results", "tmp",
                            "images", "imgs", "img", "data", "dataset"});
  };
  const std::vector<std::string> words = name_words(name);
  return std::ranges::any_of(words, is_loose) && std::ranges::all_of(words, [&](auto& word) {
           return is_loose(word) || kind_of_word(word) == WordKind::filler;
         });
}

bool are_portions(const std::vector<std::string>& folders) {
  if (folders.size() < 2) return false;
  const std::vector<std::string> words = name_words(folders[0]);
  const auto is_portion = [](const std::string& word) {
    return kind_of_word(word) == WordKind::portion;
  };
  return (NameMeaning(folders[0]).is_image_store() ||
          (!words.empty() && is_portion(words.back()))) &&
         std::ranges::all_of(folders, [&](const auto& name) { return name_words(name) == words; });
}

std::string_view table_stem(std::string_view file) {
  if (file.ends_with(".gz")) file.remove_suffix(3);
  return file.substr(0, file.rfind('.'));
}

bool has_table_name(std::string_view file) {
  return is_one_of(file.substr(table_stem(file).size(), 4), {".csv", ".tsv"});
}

bool may_hold_labels(std::string_view file) {
  const std::string stem = lower_case(table_stem(file));
  // Kaggle's example of an answer gives every test image the same label.
  if (stem.find("submission") != std::string::npos) return false;
  if (has_table_name(file)) return true;
  const NameMeaning meaning(table_stem(file));
  return same_letters(file.substr(stem.size(), 4), ".txt") &&
         ((meaning.role != SplitRole::none && !meaning.is_fragment) || meaning.may_annotate);
}

}  // namespace millrace::detail::layouts
