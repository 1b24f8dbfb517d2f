// What gpt2_peer_test.py and llama_peer_test.py ask of Millrace:
//
//     language_driver locate MODEL          prints the folder of a model from the hub
//     language_driver copy FOLDER TO        reads a folder and writes it again
//     language_driver run FOLDER < IDS      prints the ids' logits and 50 greedy tokens, as f32

#include <fstream>
#include <iostream>
#include <iterator>

#include <millrace/datasets/hub.hpp>
#include <millrace/models/generator.hpp>
#include <millrace/models/gpt2_folder.hpp>
#include <millrace/models/llama_folder.hpp>

namespace mr = millrace;

template <class Folder, class Write>
int use(Folder folder, Write write, const std::vector<std::string>& words) {
  if (words[0] == "copy") {
    write(words.at(2), folder);
    return 0;
  }
  const std::vector<std::int32_t> ids(std::istream_iterator<std::int32_t>(std::cin), {});
  mr::Generator generator(mr::open_devices("cpu")[0], folder.config.options,
                          std::move(folder.weights));
  std::vector<float> output = generator.logits(ids);
  for (const auto id : generator.generate(ids, {.tokens = 50, .sampling = {.temperature = 0}})) {
    output.push_back(static_cast<float>(id));
  }
  std::cout.write(reinterpret_cast<const char*>(output.data()),
                  static_cast<std::streamsize>(output.size() * sizeof(float)));
  return 0;
}

int main(int count, char** values) try {
  const std::vector<std::string> words(values + 1, values + count);
  if (words.at(0) == "locate") {
    mr::fetch_hub_file(words.at(1), "config.json");
    std::cout << mr::fetch_hub_file(words[1], "model.safetensors").parent_path().string();
    return 0;
  }
  std::ifstream file(words.at(1) + "/config.json");
  const std::string config(std::istreambuf_iterator<char>(file), {});
  return config.find(R"("llama")") != std::string::npos
             ? use(mr::read_llama_folder(words[1]), mr::write_llama_folder, words)
             : use(mr::read_gpt2_folder(words[1]), mr::write_gpt2_folder, words);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
