#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/formats/cifar_batch.hpp>
#include <millrace/datasets/formats/cifar_files.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/image_array.hpp>
#include <millrace/datasets/io/archive.hpp>
#include <millrace/datasets/io/file_kind.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr int max_file_mebibytes = 2048;
constexpr int cifar10_batches = 5;

/// What a file's name says of it.
struct CifarFile {
  enum class Part : std::uint8_t { train, test, names };
  Part part;
  int classes;
  bool binary;
  std::int64_t number = 1;
};

std::optional<CifarFile> role_of(std::string_view name) {
  using enum CifarFile::Part;
  if (name == "batches.meta.txt") return CifarFile{names, 10, true};
  if (name == "batches.meta") return CifarFile{names, 10, false};
  if (name == "fine_label_names.txt") return CifarFile{names, 100, true};
  if (name == "meta") return CifarFile{names, 100, false};
  const bool binary = name.ends_with(".bin");
  if (binary) name.remove_suffix(4);
  if (name == "train") return CifarFile{train, 100, binary};
  if (name == "test") return CifarFile{test, 100, binary};
  if (name == "test_batch") return CifarFile{test, 10, binary};
  constexpr std::string_view prefix = "data_batch_";
  const auto number =
      name.starts_with(prefix) ? whole_number(name.substr(prefix.size())) : std::nullopt;
  return number ? std::optional(CifarFile{train, 10, binary, *number}) : std::nullopt;
}

/// The role of a batch among `names`, of a binary one if there is any.
std::optional<CifarFile> layout_of(const std::vector<std::string>& names) {
  std::optional<CifarFile> found;
  for (const auto& name : names) {
    const auto role = role_of(name);
    if (role && role->part != CifarFile::Part::names && (!found || role->binary > found->binary)) {
      found = role;
    }
  }
  return found;
}

class Batches {
 public:
  Batches(fs::path source, const ImageDataOptions& options)
      : source_(std::move(source)), options_(options) {}

  bool empty() const { return usual_classes_ == 0; }

  void add(const CifarFile& role, const fs::path& file, const std::function<Bytes()>& read) {
    if (role.part == CifarFile::Part::names) {
      names_ = read_cifar_names(as_text(read()), file, options_.decoding);
      return;
    }
    const bool trains = role.part == CifarFile::Part::train;
    auto& part = trains ? train_ : test_;
    if (part.contains(role.number) || (!empty() && usual_classes_ != role.classes)) {
      refuse(source_, "holds several sets of CIFAR batches; keep each in a folder of its own");
    }
    usual_classes_ = role.classes;
    if (!(trains ? options_.wants_train : options_.wants_val)) return;
    const Bytes bytes = read();
    part[role.number] = {
        file, role.binary ? read_binary_batch(as_text(bytes), role.classes == 10 ? 1 : 2, file)
                          : read_python_batch(as_text(bytes), file)};
  }

  ImageData finish() {
    check_complete();
    const auto classes =
        ClassMap::choose(options_, names_.empty() ? numbered_classes(usual_classes_) : names_);
    const auto train = join(train_, classes);
    const auto test = join(test_, classes);
    const auto& first = train ? train : test;
    return {.train = train,
            .classes = classes.classes(),
            .fingerprint = first ? first->fingerprint() : "",
            .test = test};
  }

 private:
  using Part = std::map<std::int64_t, std::pair<fs::path, CifarBatch>>;

  void check_complete() const {
    if (train_.empty() || usual_classes_ != 10) return;
    for (std::int64_t number = 1; number < train_.rbegin()->first; ++number) {
      if (train_.contains(number)) continue;
      refuse(source_, "data_batch_{} is missing; download or unpack the data again", number);
    }
    if (train_.size() < cifar10_batches) {
      notice(fmt::format("{} holds {} of CIFAR-10's {} training batches", source_.string(),
                         train_.size(), cifar10_batches));
    }
  }

  std::shared_ptr<const ImageArray> join(Part& part, const ClassMap& classes) const {
    if (part.empty()) return nullptr;
    const std::int64_t known = names_.empty() ? usual_classes_ : std::ssize(names_);
    std::size_t total = 0;
    for (const auto& [number, stored] : part) total += stored.second.pixels.size();
    CifarBatch all;
    all.pixels.reserve(total);
    for (auto& [number, stored] : part) {
      auto [file, batch] = std::move(stored);
      if (const auto top = std::ranges::max_element(batch.labels); *top >= known) {
        refuse(
            file,
            "image {} has the label {}, but there are {} classes; download or copy the data again",
            top - batch.labels.begin(), *top, known);
      }
      classes.relabel(batch.labels, names_, file);
      all.labels.insert(all.labels.end(), batch.labels.begin(), batch.labels.end());
      all.pixels.insert(all.pixels.end(), batch.pixels.begin(), batch.pixels.end());
    }
    return std::make_shared<ImageArray>(cifar_side, cifar_side, cifar_channels,
                                        std::move(all.pixels), std::move(all.labels));
  }

  fs::path source_;
  const ImageDataOptions& options_;
  int usual_classes_ = 0;
  std::vector<ImageClass> names_;
  Part train_, test_;
};

/// An archive of image files is not read to its end.
constexpr int max_files_beside_cifar = 1000;

std::optional<CifarFile> role_of_member(const fs::path& member) {
  const auto hides = [](const fs::path& part) { return is_leftover(part.string()); };
  if (std::any_of(member.begin(), member.end(), hides)) return std::nullopt;
  return role_of(member.filename().string());
}

void add_members(Archive& archive, const fs::path& path, Batches& batches) {
  int others = 0;
  for (std::optional<std::string> name;
       others < max_files_beside_cifar && (name = archive.next());) {
    const fs::path member = fs::path(*name).lexically_normal().relative_path();
    if (const auto role = role_of_member(member)) {
      batches.add(*role, path / member, [&] { return archive.read(); });
    } else {
      ++others;
    }
  }
  if (batches.empty() || others == max_files_beside_cifar) {
    refuse(path, "is an archive, but not one of CIFAR's batches; unpack it, and name the folder");
  }
}

struct CifarCopy {
  fs::path path;
  int classes;
};

void collect(const Folder& folder, int depth, std::vector<CifarCopy>& unpacked,
             std::vector<CifarCopy>& archives) {
  if (const auto layout = layout_of(folder.others)) {
    unpacked.push_back({folder.path, layout->classes});
    return;
  }
  for (const auto& name : folder.others) {
    if (!lower_case(name).starts_with("cifar") || !has_archive_name(name)) continue;
    archives.push_back({folder.path / name, name.find("100") == std::string::npos ? 10 : 100});
  }
  for (const auto& name : folder.folders) {
    const bool likely = lower_case(name).find("cifar") != std::string::npos;
    if (depth > 0 && (likely || folder.folders.size() == 1)) {
      collect(list_folder(folder.path / name), depth - 1, unpacked, archives);
    }
  }
}

}  // namespace

bool is_cifar_archive(const fs::path& file) try {
  Archive archive(file);
  for (int others = 0; archive.is_archive() && others < max_files_beside_cifar; ++others) {
    const std::optional<std::string> name = archive.next();
    // No more is read of WebDataset's shards, or of ImageNet's tar of tars.
    if (!name || has_ending(*name, {".cls", ".tar"})) break;
    const auto role = role_of_member(fs::path(*name).lexically_normal().relative_path());
    if (role && role->part != CifarFile::Part::names) return true;
  }
  return false;
} catch (const InputError&) {
  return false;  // whoever reads it next names the fault
}

fs::path find_cifar(const Folder& folder) {
  std::vector<CifarCopy> unpacked;
  std::vector<CifarCopy> archives;
  collect(folder, 2, unpacked, archives);
  if (unpacked.empty()) {
    std::erase_if(archives, [](const CifarCopy& one) { return !is_cifar_archive(one.path); });
  }
  const auto& found = unpacked.empty() ? archives : unpacked;
  for (const auto& other : found) {
    if (other.classes == found[0].classes) continue;
    refuse(folder.path, "holds both CIFAR-10 and CIFAR-100; name {} or {}", found[0].path.string(),
           other.path.string());
  }
  if (found.size() > 1) notice("Of several copies of CIFAR, using " + found[0].path.string());
  return found.empty() ? fs::path() : found[0].path;
}

std::optional<ImageData> open_cifar(const fs::path& path, const ImageDataOptions& options) {
  Batches batches(path, options);
  if (fs::is_directory(path)) {
    const Folder folder = list_folder(path);
    const CifarFile layout = layout_of(folder.others).value_or(CifarFile{});
    for (const auto& name : folder.others) {
      const auto role = role_of(name);
      if (!role || (role->part == CifarFile::Part::names ? role->classes != layout.classes
                                                         : role->binary != layout.binary)) {
        continue;
      }
      batches.add(*role, path / name,
                  [&] { return InputFile(path / name).read_all(max_file_mebibytes); });
    }
  } else if (role_of(path.filename().string())) {
    refuse(path, "is only one of CIFAR's files; name the folder that holds them");
  } else {
    Archive archive(path);
    if (!archive.is_archive()) return std::nullopt;
    add_members(archive, path, batches);
  }
  return batches.finish();
}

}  // namespace millrace::detail
