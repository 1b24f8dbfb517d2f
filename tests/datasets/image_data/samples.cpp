#include "datasets/image_data/samples.hpp"

#include <archive.h>
#include <archive_entry.h>

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

std::string little_endian(std::size_t value, int bytes) {
  std::string digits;
  for (; bytes > 0; --bytes, value >>= 8U) digits += static_cast<char>(value);
  return digits;
}

std::string counted(char op, int size_bytes, const std::string& text) {
  return op + little_endian(text.size(), size_bytes) + text;
}

std::string integer(std::size_t value) {
  return 'M' + little_endian(value, 2);
}

/// Writes the operations that Python and NumPy do.
struct Pickler {
  PickleStyle style;

  std::string text(const std::string& value) const {
    if (style == PickleStyle::python2) return counted('U', 1, value);
    return style == PickleStyle::protocol2 ? counted('X', 4, value) : counted('\x8c', 1, value);
  }

  std::string global(const std::string& module, const std::string& name) const {
    if (style >= PickleStyle::protocol4) return text(module) + text(name) + "\x93\x94";
    return 'c' + module + '\n' + name + "\nq\x01";
  }

  std::string bytes(const std::string& value) const {
    if (style == PickleStyle::python2) return counted('T', 4, value);
    if (style >= PickleStyle::protocol4) return counted('B', 4, value);
    std::string utf8;
    for (const unsigned char byte : value) {
      if (byte >= 0x80) utf8 += static_cast<char>(0xc0U | (byte >> 6U));
      utf8 += static_cast<char>(byte >= 0x80 ? byte & 0xbfU : byte);
    }
    return global("_codecs", "encode") + text(utf8) + text("latin1") + "\x86R";
  }

  std::string array(const std::string& elements, std::size_t rows) const {
    const std::string shape = integer(rows) + integer(3072) + '\x86';
    const std::string dtype = global("numpy", "dtype") + text("u1") + "\x89\x88\x87R(K\x03" +
                              text("|") + "NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff" + integer(0) +
                              "tb";
    if (style == PickleStyle::protocol5) {
      return global("numpy._core.numeric", "_frombuffer") + '(' + counted('\x96', 8, elements) +
             dtype + shape + text("C") + "tR";
    }
    return global("numpy.core.multiarray", "_reconstruct") + global("numpy", "ndarray") +
           integer(0) + '\x85' + bytes("b") + "\x87R(K\x01" + shape + dtype + '\x89' +
           bytes(elements) + "tb";
  }

  std::string dict(const std::string& entries) const {
    const std::string body = "}(" + entries + "u.";
    if (style < PickleStyle::protocol4) return "\x80\x02" + body;
    return (style == PickleStyle::protocol4 ? "\x80\x04" : "\x80\x05") + counted('\x95', 8, body);
  }
};

}  // namespace

void write_files(const fs::path& folder, const Files& files) {
  for (const auto& [name, content] : files) write_text(folder / name, content);
}

void write_tree(const fs::path& folder, const Texts& paths) {
  for (const auto& path : paths) write_text(folder / path, path);
}

void write_archive(const fs::path& file, const Files& files) {
  archive* out = archive_write_new();
  REQUIRE(archive_write_set_format_filter_by_ext(out, file.c_str()) == ARCHIVE_OK);
  REQUIRE(archive_write_open_filename(out, file.c_str()) == ARCHIVE_OK);
  for (const auto& [name, content] : files) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_mode(entry, AE_IFREG | 0644U);
    archive_entry_set_size(entry, std::ssize(content));
    archive_write_header(out, entry);
    archive_write_data(out, content.data(), content.size());
    archive_entry_free(entry);
  }
  REQUIRE(archive_write_free(out) == ARCHIVE_OK);
}

Numbers labels_of(const DatasetPtr& dataset) {
  REQUIRE(dataset);
  Numbers labels(dataset->size());
  for (std::int64_t i = 0; i < dataset->size(); ++i) {
    labels[i] = dataset->get(i).label;
    REQUIRE(dataset->label(i) == labels[i]);
  }
  return labels;
}

Texts contents_of(const DatasetPtr& dataset) {
  REQUIRE(dataset);
  Texts contents(dataset->size());
  for (std::int64_t i = 0; i < dataset->size(); ++i) contents[i] = bytes_of(dataset->get(i));
  return contents;
}

Texts names_of(const std::vector<ImageClass>& classes) {
  Texts names;
  names.reserve(classes.size());
  for (const auto& one : classes) names.push_back(one.name);
  return names;
}

Texts classes_of(const ImageData& data, const DatasetPtr& part) {
  Texts names;
  for (const int label : labels_of(part)) names.push_back(data.classes.at(label).name);
  return names;
}

Texts left_out_of(const ImageData& data) {
  Texts all;
  all.reserve(data.left_out.size());
  for (const auto& one : data.left_out) all.push_back(one.what + " " + std::to_string(one.count));
  return all;
}

std::vector<ImageClass> classes_named(const Texts& names) {
  std::vector<ImageClass> classes;
  classes.reserve(names.size());
  for (const auto& name : names) classes.push_back({.name = name});
  return classes;
}

void check_not_opened(const fs::path& path, const Texts& parts, const ImageDataOptions& options) {
  check_refused([&] { open_image_data(path, options); }, parts);
}

std::string cifar_pixels(int label, bool planar) {
  std::string pixels(3072, '\0');
  for (int pixel = 0; pixel < 1024; ++pixel) {
    for (int channel = 0; channel < 3; ++channel) {
      pixels[planar ? (channel * 1024) + pixel : (pixel * 3) + channel] =
          static_cast<char>((label + (channel * 80) + pixel) % 251);
    }
  }
  return pixels;
}

std::string binary_batch(const Numbers& labels, bool coarse) {
  std::string batch;
  for (const int label : labels) {
    batch += (coarse ? "\x07" : "") + little_endian(label, 1) + cifar_pixels(label, true);
  }
  return batch;
}

std::string python_batch(const Numbers& labels, PickleStyle style, const std::string& key) {
  const Pickler pickler{style};
  std::string pixels;
  std::string list = "](";
  for (const int label : labels) {
    pixels += cifar_pixels(label, true);
    list += 'J' + little_endian(label, 4);
  }
  return pickler.dict(pickler.bytes(key) + list + 'e' + pickler.bytes("data") +
                      pickler.array(pixels, labels.size()));
}

std::string python_names(const Texts& names, const std::string& key) {
  const Pickler pickler{PickleStyle::python2};
  std::string list = "](";
  for (const auto& name : names) list += pickler.text(name);
  return pickler.dict(pickler.text(key) + list + 'e');
}

}  // namespace millrace::testing
