#include <algorithm>
#include <limits>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/detail/safetensors_header.hpp>

namespace millrace::detail {
namespace {

using Json = nlohmann::json;
constexpr const char* metadata_key = "__metadata__";

/// Text from the file, made fit for one line of a message.
std::string in_quotes(const std::string& text) {
  constexpr std::size_t most = 120;
  std::string shown = text.substr(0, most);
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' '; }, '?');
  return "'" + shown + (text.size() > most ? "...'" : "'");
}

[[noreturn]] void damaged(const std::string& problem) {
  throw InputError(problem + "; the file is damaged, so download or export it again");
}

[[noreturn]] void damaged(const StoredTensor& tensor, const std::string& problem) {
  damaged("the tensor " + in_quotes(tensor.name) + " " + problem);
}

std::uint64_t element_bytes(const StoredTensor& tensor) {
  const std::string& type = tensor.type;
  if (type == "F64" || type == "I64" || type == "U64") return 8;
  if (type == "F32" || type == "I32" || type == "U32") return 4;
  if (type == "F16" || type == "BF16" || type == "I16" || type == "U16") return 2;
  if (type == "U8" || type == "BOOL") return 1;
  throw InputError(
      fmt::format("the tensor {} has the type {}, which is unknown or quantised; save the weights "
                  "as F32, F16, BF16 or F64",
                  in_quotes(tensor.name), in_quotes(type)));
}

std::vector<std::int64_t> numbers_at(const Json& entry, const std::string& key,
                                     const StoredTensor& tensor) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) damaged(tensor, "has no list named " + key);
  std::vector<std::int64_t> numbers;
  for (const Json& number : *list) {
    if (!number.is_number_unsigned() ||
        std::cmp_greater(number.get<std::uint64_t>(), std::numeric_limits<std::int64_t>::max())) {
      damaged(tensor, "has something other than a whole number from 0 to 2^63 in its " + key);
    }
    numbers.push_back(number.get<std::int64_t>());
  }
  return numbers;
}

std::uint64_t bytes_needed(const StoredTensor& tensor) {
  // An axis of length 0 must not hide an overflow among the others.
  auto bytes = static_cast<std::int64_t>(element_bytes(tensor));
  for (const std::int64_t extent : tensor.shape.extents()) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) {
      damaged(tensor, "has the shape " + to_string(tensor.shape) + ", whose size overflows");
    }
  }
  return tensor.shape.elements() == 0 ? 0 : bytes;
}

StoredTensor parse_tensor(const std::string& name, const Json& entry) {
  StoredTensor tensor{.name = name};
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) damaged(tensor, "has no dtype");
  tensor.type = type->get<std::string>();

  const auto extents = numbers_at(entry, "shape", tensor);
  if (std::ssize(extents) > Shape::max_rank) {
    throw InputError(fmt::format("the tensor {} has {} axes, and the most is {}; leave it out",
                                 in_quotes(name), extents.size(), Shape::max_rank));
  }
  tensor.shape = Shape(extents);

  const auto offsets = numbers_at(entry, "data_offsets", tensor);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    damaged(tensor, "has data_offsets that are not a start and an end");
  }
  tensor.begin = offsets[0];
  tensor.end = offsets[1];
  if (const std::uint64_t needed = bytes_needed(tensor); needed != tensor.end - tensor.begin) {
    damaged(tensor,
            fmt::format("is {}{}, which takes {} bytes, but its offsets span {}", tensor.type,
                        to_string(tensor.shape), needed, tensor.end - tensor.begin));
  }
  return tensor;
}

std::map<std::string, std::string> parse_metadata(const Json& entry) {
  std::map<std::string, std::string> metadata;
  if (entry.is_null()) return metadata;
  if (!entry.is_object()) damaged("the metadata is not an object");
  for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
    if (!value.is_string()) damaged("the metadata " + in_quotes(key) + " is not text");
    metadata[key] = value.get<std::string>();
  }
  return metadata;
}

void check_coverage(const std::vector<StoredTensor>& tensors, std::uint64_t data_bytes) {
  const StoredTensor* before = nullptr;
  std::uint64_t reached = 0;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.end > data_bytes) {
      throw InputError(
          fmt::format("the tensor {} ends at byte {} of the data, of which there are only {}; the "
                      "file is cut off, so download or export it again",
                      in_quotes(tensor.name), tensor.end, data_bytes));
    }
    if (before != nullptr && tensor.begin < reached) {
      damaged(tensor, "overlaps " + in_quotes(before->name));
    }
    if (tensor.begin > reached) {
      damaged(tensor, fmt::format("follows {} bytes that no tensor owns", tensor.begin - reached));
    }
    before = &tensor;
    reached = tensor.end;
  }
  if (reached < data_bytes) {
    damaged(fmt::format("{} bytes follow the last tensor", data_bytes - reached));
  }
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text, std::uint64_t data_bytes) {
  const Json root = json_or_null(text);
  if (!root.is_object()) {
    damaged(fmt::format("the header is not a JSON object, or is nested more than {} deep",
                        max_json_depth));
  }
  SafetensorsHeader header;
  for (const auto& [name, entry] : root.get_ref<const Json::object_t&>()) {
    if (name == metadata_key) {
      header.metadata = parse_metadata(entry);
    } else {
      header.tensors.push_back(parse_tensor(name, entry));
    }
  }
  std::ranges::sort(header.tensors, {},
                    [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  check_coverage(header.tensors, data_bytes);
  return header;
}

std::string format_safetensors_header(const SafetensorsHeader& header) {
  Json root = Json::object();
  for (const auto& [key, value] : header.metadata) root[metadata_key][key] = value;
  for (const StoredTensor& tensor : header.tensors) {
    if (tensor.name == metadata_key || root.contains(tensor.name)) {
      throw Error("cannot save the tensor " + in_quotes(tensor.name) + ": the name is taken");
    }
    root[tensor.name] = {{"dtype", tensor.type},
                         {"shape", tensor.shape.extents()},
                         {"data_offsets", Json::array({tensor.begin, tensor.end})}};
  }
  // A class named after a folder need not be UTF-8, and is no reason to lose the weights.
  std::string text = root.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return text;
}

std::set<std::string> parse_shard_names(std::string_view text) {
  const auto index = json_or_null(text);
  if (!index.is_object() || !index.contains("weight_map") || !index["weight_map"].is_object()) {
    throw InputError("it is not JSON with a \"weight_map\"; download or save the model again");
  }
  std::set<std::string> names;
  for (const auto& name : index["weight_map"]) {
    if (!name.is_string() || name.get<std::string>().find('/') != std::string::npos) {
      throw InputError("its \"weight_map\" must name files in the same folder");
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

}  // namespace millrace::detail
