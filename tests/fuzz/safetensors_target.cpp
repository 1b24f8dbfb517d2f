// Safetensors files, and the two files of JSON that come with them.

#include <algorithm>

#include <millrace/models/detail/safetensors_header.hpp>
#include <millrace/models/gpt2_folder.hpp>
#include <millrace/models/llama_folder.hpp>
#include <millrace/models/safetensors.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {

/// The header is the first line, so that its length stays right when it is mutated.
void parse_header_and_data(std::string_view bytes) {
  const std::string_view text = bytes.substr(0, bytes.find('\n'));
  const std::string_view data = bytes.substr(std::min(text.size() + 1, bytes.size()));
  const auto header = detail::parse_safetensors_header(text, data.size());
  const std::string written = detail::format_safetensors_header(header);
  expect(takes([&] { detail::parse_safetensors_header(written, data.size()); }),
         "a header that is written again is read again");
  const WeightFile content = read_safetensors(
      as_file("input.safetensors", little_endian(text.size(), 8).append(text).append(data)));
  expect(content.weights.size() + content.counters.size() + content.skipped.size() ==
             header.tensors.size(),
         "every tensor is accounted for");
}

bool parse_weights(unsigned mode, std::string_view bytes) {
  if (mode % 4 == 0) parse_header_and_data(bytes);
  if (mode % 4 == 1) read_safetensors(as_file("input.safetensors", bytes));
  if (mode % 4 == 2) detail::parse_shard_names(bytes);
  if (mode % 8 == 3) parse_gpt2_config(bytes);
  if (mode % 8 == 7) parse_llama_config(bytes);
  return true;
}

std::string tensor_seed(const std::string& type, const std::string& shape, int bytes) {
  return R"({"__metadata__":{"format":"pt"},"a":{"dtype":")" + type + R"(","shape":[)" + shape +
         R"(],"data_offsets":[1,)" + std::to_string(1 + bytes) +
         R"(]},"b":{"dtype":"BOOL","shape":[],"data_offsets":[0,1]}})" + "\n" +
         std::string(1 + bytes, '\x7c');
}

Inputs weight_seeds() {
  const std::string header = R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})";
  return {
      with_mode(0, tensor_seed("F32", "2,1", 8)),
      with_mode(0, tensor_seed("F16", "3", 6)),
      with_mode(0, tensor_seed("BF16", "1,1,1", 2)),
      with_mode(0, tensor_seed("F64", "", 8)),
      with_mode(0, tensor_seed("F32", "0,4611686018", 0)),
      with_mode(0, tensor_seed("I16", "1", 2)),
      with_mode(0, tensor_seed("U8", "2,2", 4)),
      with_mode(1, little_endian(header.size(), 8) + header + "abcd"),
      with_mode(2, R"({"weight_map":{"a":"one.safetensors","b":"two.safetensors"}})"),
      with_mode(3, R"({"model_type":"gpt2","n_embd":8,"n_head":2,"n_layer":1,"n_inner":32,)"
                   R"("n_positions":4,"vocab_size":9,"layer_norm_epsilon":1e-5,)"
                   R"("activation_function":"gelu_new","eos_token_id":8})"),
      with_mode(7, R"({"model_type":"llama","hidden_size":8,"num_attention_heads":2,"head_dim":4,)"
                   R"("rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,)"
                   R"("high_freq_factor":4},"eos_token_id":[1,2]})")};
}

}  // namespace

const Target safetensors{"safetensors", parse_weights, weight_seeds};

}  // namespace millrace::fuzz
