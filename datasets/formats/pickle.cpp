#include <map>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/formats/pickle.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/file_kind.hpp>

namespace millrace::detail {
namespace {

constexpr std::int64_t max_operations = 4'000'000;
constexpr int newest_protocol = 5;

/// Named as in Python's `pickletools`.
enum class Op : std::uint8_t {
  // clang-format off
  proto = 0x80, frame = 0x95, stop = '.', mark = '(', pop = '0',
  none = 'N', newtrue = 0x88, newfalse = 0x89, binfloat = 'G',
  binint = 'J', binint1 = 'K', binint2 = 'M', long1 = 0x8a, int_text = 'I',
  short_binstring = 'U', short_binbytes = 'C', short_binunicode = 0x8c,
  binstring = 'T', binbytes = 'B', binunicode = 'X',
  binbytes8 = 0x8e, binunicode8 = 0x8d, bytearray8 = 0x96,
  empty_list = ']', empty_tuple = ')', empty_dict = '}',
  tuple = 't', tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87,
  append = 'a', appends = 'e', setitem = 's', setitems = 'u',
  binput = 'q', long_binput = 'r', memoize = 0x94, binget = 'h', long_binget = 'j',
  global = 'c', stack_global = 0x93, reduce = 'R', build = 'b',
  // clang-format on
};

}  // namespace

class Pickle::Machine {
 public:
  explicit Machine(Pickle& pickle) : pickle_(pickle) {}

  const PickleValue& run() {
    for (std::int64_t count = 0; count < max_operations; ++count) {
      const auto op = static_cast<Op>(number(1));
      if (op == Op::stop) return pop();
      step(op);
    }
    refuse(pickle_.file_,
           "is a pickle of more than 4 million steps; save its data as NumPy arrays");
  }

 private:
  std::string_view take(std::uint64_t count) {
    if (count > pickle_.bytes_.size() - pickle_.at_) {
      refuse(pickle_.file_, "ends early ({} bytes); download or copy the file again",
             pickle_.bytes_.size());
    }
    return pickle_.bytes_.substr(std::exchange(pickle_.at_, pickle_.at_ + count), count);
  }

  std::uint64_t number(std::size_t size) {
    return number_at(take(size), 0, size, ByteOrder::little);
  }

  std::string_view line() {
    const std::string_view text = take(pickle_.bytes_.find('\n', pickle_.at_) - pickle_.at_);
    take(1);
    return text;
  }

  void push(PickleValue value) {
    stack_.push_back(&pickle_.values_.emplace_back(std::move(value)));
  }
  void push_text(std::size_t size) { push({.kind = Kind::text, .text = take(number(size))}); }
  void push_integer(std::int64_t value) { push({.kind = Kind::integer, .number = value}); }

  void push_signed(std::int64_t size) {
    const PickleValue digits{.type = 'i', .number = size, .text = take(size)};
    if (size > 8) return push({});
    push_integer(size == 0 ? 0 : digits.element(0));
  }

  PickleValue& top() {
    pickle_.require(stack_.size() > (marks_.empty() ? 0 : marks_.back()));
    return *stack_.back();
  }

  PickleValue& pop() {
    PickleValue& value = top();
    stack_.pop_back();
    return value;
  }

  Items pop(std::size_t count) {
    Items items(count);
    while (count > 0) items[--count] = &pop();
    return items;
  }

  Items pop_to_mark() {
    pickle_.require(!marks_.empty());
    Items items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const Items& items) {
    PickleValue& container = top();
    pickle_.require(container.kind == kind && (kind != Kind::dict || items.size() % 2 == 0));
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(std::uint64_t key) { memo_[key] = &top(); }

  void recall(std::uint64_t key) {
    pickle_.require(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  void step(Op op) {
    switch (op) {
      case Op::proto:
        return pickle_.require(number(1) <= newest_protocol);
      case Op::frame:
        return static_cast<void>(take(8));
      case Op::mark:
        return marks_.push_back(stack_.size());
      case Op::pop:
        return static_cast<void>(pop());
      case Op::binfloat:
        take(8);
        return push({});
      case Op::none:
        return push({});
      case Op::newtrue:
      case Op::newfalse:
        return push_integer(op == Op::newtrue ? 1 : 0);
      case Op::binint1:
      case Op::binint2:
        return push_integer(static_cast<std::int64_t>(number(op == Op::binint1 ? 1 : 2)));
      case Op::binint:
        return push_signed(4);
      case Op::long1:
        return push_signed(static_cast<std::int64_t>(number(1)));
      case Op::int_text:
        // Python 2 writes an `int` of over 32 bits as a line of text. No label or extent is one.
        line();
        return push({});
      case Op::short_binstring:
      case Op::short_binbytes:
      case Op::short_binunicode:
        return push_text(1);
      case Op::binstring:
      case Op::binbytes:
      case Op::binunicode:
        return push_text(4);
      case Op::binbytes8:
      case Op::binunicode8:
      case Op::bytearray8:
        return push_text(8);
      case Op::empty_list:
      case Op::empty_tuple:
        return push({.kind = Kind::list});
      case Op::empty_dict:
        return push({.kind = Kind::dict});
      case Op::tuple:
        return push({.kind = Kind::list, .items = pop_to_mark()});
      case Op::tuple1:
      case Op::tuple2:
      case Op::tuple3:
        return push({.kind = Kind::list,
                     .items = pop(1 + static_cast<int>(op) - static_cast<int>(Op::tuple1))});
      case Op::append:
      case Op::appends:
        return extend(Kind::list, op == Op::append ? pop(1) : pop_to_mark());
      case Op::setitem:
      case Op::setitems:
        return extend(Kind::dict, op == Op::setitem ? pop(2) : pop_to_mark());
      case Op::binput:
      case Op::long_binput:
        return remember(number(op == Op::binput ? 1 : 4));
      case Op::memoize:
        return remember(memo_.size());
      case Op::binget:
      case Op::long_binget:
        return recall(number(op == Op::binget ? 1 : 4));
      case Op::global: {
        const std::string_view module = line();
        return push(pickle_.global(module, line()));
      }
      case Op::stack_global: {
        const Items names = pop(2);
        return push(pickle_.global(names[0]->text, names[1]->text));
      }
      case Op::reduce: {
        const Items parts = pop(2);
        return push(pickle_.call(*parts[0], *parts[1]));
      }
      case Op::build: {
        const PickleValue& state = pop();
        return pickle_.set_state(top(), state);
      }
      default:
        pickle_.require(false);
    }
  }

  Pickle& pickle_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, PickleValue*> memo_;
};

Pickle::Pickle(std::string_view bytes, std::filesystem::path file)
    : bytes_(bytes), file_(std::move(file)) {
  if (!bytes.starts_with('\x80')) {
    const std::string_view kind = kind_of_file(bytes.substr(0, 512));
    refuse(file_, "is {}{}not a pickle of protocol 2 to 5; download or save it again", kind,
           kind.empty() ? "" : ", ");
  }
  root_ = &Machine(*this).run();
}

void Pickle::require(bool sound) const {
  if (sound) return;
  refuse(file_,
         "is a pickle that is damaged, or holds more than numbers, text, lists, dicts and NumPy "
         "arrays, before byte {}; download or save it again",
         at_);
}

}  // namespace millrace::detail
