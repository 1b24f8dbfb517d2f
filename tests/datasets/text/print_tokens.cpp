// print_tokens DATA [TOKENIZER [FOLDER]] prints the ids that training would read, one on each line,
// and saves the tokenizer in FOLDER. TOKENIZER is `char` or what `Tokenizer::load` takes.

#include <iostream>
#include <string>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/datasets/text_data.hpp>

int main(int count, char** values) {
  namespace mr = millrace;
  const std::vector<std::string> arguments(values + 1, values + count);
  try {
    const mr::TextSource source{.path = arguments.at(0)};
    const mr::Tokenizer tokenizer = arguments.size() < 2 || arguments[1] == "char"
                                        ? mr::tokenizer_of(source).value()
                                        : mr::Tokenizer::load(arguments[1]);
    if (arguments.size() > 2) tokenizer.save(arguments[2]);
    const mr::DatasetPtr windows = mr::open_undivided_text(source, tokenizer, 1024).train;
    std::string lines = std::to_string(mr::token_sample(windows->get(0)).ids[0]) + '\n';
    for (std::int64_t i = 0; i < windows->size(); ++i) {
      for (const std::int32_t id : mr::token_sample(windows->get(i)).targets) {
        if (id >= 0) lines += std::to_string(id) + '\n';
      }
    }
    std::cout << lines;
  } catch (const mr::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
