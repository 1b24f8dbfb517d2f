// Pickles, as CIFAR's batches, as its class names, and as nanoGPT's meta.pkl.

#include <millrace/datasets/formats/cifar_batch.hpp>
#include <millrace/datasets/formats/pickle.hpp>
#include <millrace/datasets/text/vocabulary.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {

constexpr std::size_t cifar_image_bytes = 3072;

bool parse_pickle(unsigned mode, std::string_view bytes) {
  if (mode % 3 == 1) return !detail::read_cifar_names(bytes, "batches.meta", {}).empty();
  if (mode % 3 == 2) {
    return detail::read_nanogpt_meta(as_file("meta.pkl", bytes).parent_path()).has_value();
  }
  // The first ~ stands for the pixels of an image, which would draw nearly all mutations.
  std::string whole(bytes);
  if (const auto at = whole.find('~'); at != whole.npos) whole.replace(at, 1, cifar_image_bytes, 7);
  const detail::CifarBatch batch = detail::read_python_batch(whole, "data_batch_1");
  expect(!batch.labels.empty() && batch.pixels.size() == batch.labels.size() * cifar_image_bytes,
         "each image has a label");
  return true;
}

// The letters are the operations that Python's pickletools lists.
Inputs pickle_seeds() {
  const auto text = [](const std::string& value) {
    return 'X' + little_endian(value.size(), 4) + value;
  };
  const auto number = [](int value) { return 'M' + little_endian(value, 2); };
  const auto dtype = [&](const std::string& code) {
    return "cnumpy\ndtype\n" + text(code) + "\x89\x88\x87R(K\3" + text("<") + "NNNtb";
  };
  const auto rebuilt = [&](const std::string& shape, const char* code, const std::string& bytes) {
    return "cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nq\1\x85R(K\1(" + shape + "t" +
           dtype(code) + "\x89" + bytes + "tb";
  };
  const auto batch = [&](const std::string& data, const std::string& classes) {
    return with_mode(0, "\x80\2}(" + text("data") + data + text("labels") + classes + "u.");
  };
  const std::string pixels = 'B' + little_endian(cifar_image_bytes, 4) + '~';
  const std::string flat = rebuilt(number(1) + number(cifar_image_bytes), "u1", pixels);
  const std::string encoded = "c_codecs\nencode\n" + text("\u00e9\1") + text("latin1") + "\x86R";
  const std::string buffer = text("numpy._core.numeric") + text("_frombuffer") + "\x93\x94(" +
                             pixels + dtype("u1") + "(K\1K K K\3t" + text("F") + "tR";
  return {batch(flat, "]K\3a"),
          batch(flat, rebuilt(number(1), "i2", encoded)),
          batch(rebuilt("K\1K\3K K ", "u1", pixels), "(\x8a\1\5t"),
          batch(buffer, "cnumpy.core.multiarray\nscalar\n" + dtype("u1") + "C\1\4\x86R\x85"),
          with_mode(1, "\x80\4ccollections\nOrderedDict\n)R" + text("label_names") + "](" +
                           text("cat") + "q\1h\1U\3doges."),
          with_mode(2, "\x80\2}" + text("itos") + "}(K\1" + text("a") + number(0) + text("\u5b66") +
                           "us.")};
}

}  // namespace

const Target pickle{"pickle", parse_pickle, pickle_seeds};

}  // namespace millrace::fuzz
