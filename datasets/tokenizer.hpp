#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

enum class TokenizerKind : std::uint8_t { characters, bpe };

/// Ids with a role, which every tokenizer has. GPT-2 gives `<|endoftext|>` all four.
struct SpecialTokens {
  std::int32_t padding = -1;
  std::int32_t unknown = -1;
  std::int32_t start = -1;
  std::int32_t separator = -1;

  bool operator==(const SpecialTokens&) const = default;
};

/// The ids that a tokenizer wants around each document, as its `post_processor`, `add_bos_token` or
/// `add_eos_token` says. Hugging Face's ids for a text are `start`, those of `encode`, and `end`.
/// Both are empty for GPT-2 and for characters.
struct DocumentMarks {
  std::vector<std::int32_t> start;
  std::vector<std::int32_t> end;

  bool empty() const { return start.empty() && end.empty(); }
  bool operator==(const DocumentMarks&) const = default;
};

/// A turn of a conversation. The roles are "system", "user" and "assistant".
struct ChatMessage {
  std::string role, content;
};

/// Turns text into ids and back. Copies share one vocabulary, and many threads may use it at once.
/// A special token's name in a text, such as `<|endoftext|>`, gives its id, as in Hugging Face.
class Tokenizer {
 public:
  /// An id for each distinct character of UTF-8 `text`, in the order of their code points, after
  /// `<|pad|>`, `<|unk|>`, `<|start|>` and `<|sep|>`. Other characters become `<|unk|>`.
  static Tokenizer of_characters(std::string_view text);
  /// From a Hugging Face folder with `tokenizer.json`, or `vocab.json` and `merges.txt`; from one
  /// of those files; or from the hub, as `hf:OWNER/NAME`. Throws InputError, or DownloadError if
  /// the hub fails.
  static Tokenizer load(const std::filesystem::path& source);
  /// The same, but empty for a folder or a model on the hub that has no such files.
  static std::optional<Tokenizer> load_if_there(const std::filesystem::path& source);
  /// From what `to_text` gave. Errors start with `origin`. Throws InputError.
  static Tokenizer from_text(std::string_view text, const std::filesystem::path& origin);

  TokenizerKind kind() const;
  /// One more than the highest id.
  std::int32_t size() const;
  SpecialTokens special() const;
  /// Whoever cuts text into documents puts these around each, once: an `end` that closes with the
  /// separator takes no second one. A conversation has marks of its own, and none of these.
  const DocumentMarks& document_marks() const;
  /// 16 hexadecimal digits, the same for tokenizers that give the same ids, however each was made.
  const std::string& fingerprint() const;

  /// Adds no `document_marks`. Throws InputError if `text` is not UTF-8.
  std::vector<std::int32_t> encode(std::string_view text) const;
  /// The bytes of one token, which may be part of a character; a special token's name. Throws
  /// InputError for an id out of range.
  std::string_view bytes(std::int32_t id) const;
  /// The bytes of all `ids`. For text that must be valid UTF-8, see TextDecoder.
  std::string decode(std::span<const std::int32_t> ids) const;

  /// Whether `encode` puts a space before a text, as SentencePiece does. `decode` keeps it.
  bool adds_prefix_space() const;

  bool has_chat_template() const;
  /// Hugging Face's `apply_chat_template`, up to where the assistant answers. It is for `encode`,
  /// and has its marks already. Throws InputError if the template cannot be followed.
  std::string chat_prompt(const std::vector<ChatMessage>& messages) const;

  /// The whole tokenizer as one line of ASCII, to be stored with a model.
  std::string to_text() const;
  /// Writes the files that Hugging Face's `AutoTokenizer` loads into `folder`, which it makes.
  void save(const std::filesystem::path& folder) const;

  struct State;
  explicit Tokenizer(std::shared_ptr<const State> state);
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Decodes ids one at a time into valid UTF-8. It holds back the start of a character until the
/// rest arrives; bytes that cannot become one turn into U+FFFD, as in Hugging Face.
class TextDecoder {
 public:
  explicit TextDecoder(Tokenizer tokenizer);

  /// The characters that `id` completes, perhaps none.
  std::string next(std::int32_t id);
  /// Ends the text: U+FFFD if part of a character is held back, else nothing.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  std::string held_;
};

}  // namespace millrace
