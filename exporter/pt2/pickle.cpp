#include "exporter/pt2/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <span>
#include <utility>

#include "loader/format/dtypes.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::DType;

constexpr int kDeepestNesting = 64;
/// The memo lets a short pickle repeat a container without limit.
constexpr size_t kMostObjects = size_t{1} << 20;

struct Object {
  enum class Kind : uint8_t {
    None,
    Bool,
    Int,
    Float,
    String,
    Global,
    Sequence,
    Dictionary,  ///< Its items are keys and values in turn.
    Storage,     ///< Its one item is the persistent id.
    Instance,    ///< What the function `text` would have made of the arguments that are its item.
  };
  Kind kind = Kind::None;
  int64_t bits = 0;
  std::string_view text;
  std::vector<Object*> items;
};
using Kind = Object::Kind;

[[noreturn]] void malformed(std::string_view problem) {
  throw UserError("a pickle in the archive is damaged: {}", problem);
}

/// Turns a pickle into inert objects. Nothing that it names is looked up or called.
class Unpickler {
 public:
  explicit Unpickler(std::string_view pickle) : rest_(pickle) {}

  /// The result lives as long as this and the pickle do.
  const Object& load() {
    while (!rest_.starts_with('.')) step(take(1)[0]);
    return *pop();
  }

 private:
  void step(char opcode) {
    switch (opcode) {
      case '\x80': take(1); return;  // PROTO
      case '\x95': take(8); return;  // FRAME
      case '(': marks_.push_back(stack_.size()); return;
      case 'N': return push({});
      case '\x88': return push({Kind::Bool, 1});
      case '\x89': return push({Kind::Bool, 0});
      case 'K': return push({Kind::Int, number(1)});
      case 'M': return push({Kind::Int, number(2)});
      case 'J': return push({Kind::Int, signedNumber(4)});
      case '\x8a': return push({Kind::Int, signedNumber(number(1))});
      case 'G': return push({Kind::Float, static_cast<int64_t>(__builtin_bswap64(number(8)))});
      case 'X':
      case 'B': return push({Kind::String, 0, take(number(4))});
      case '\x8c':
      case 'C': return push({Kind::String, 0, take(number(1))});
      case 'c': return global();
      case '\x93': return stackGlobal();
      case ')':
      case ']': return push({Kind::Sequence});
      case '}': return push({Kind::Dictionary});
      case 't': return push({.kind = Kind::Sequence, .items = popMarked()});
      case '\x85': return push({.kind = Kind::Sequence, .items = pop(1)});
      case '\x86': return push({.kind = Kind::Sequence, .items = pop(2)});
      case '\x87': return push({.kind = Kind::Sequence, .items = pop(3)});
      case 'a': return extend(pop(1));
      case 's': return extend(pop(2));
      case 'e':
      case 'u': return extend(popMarked());
      case 'q': return memoize(number(1));
      case 'r': return memoize(number(4));
      case '\x94': return memoize(std::ssize(memo_));
      case 'h': return recall(number(1));
      case 'j': return recall(number(4));
      case 'Q': return push({.kind = Kind::Storage, .items = pop(1)});
      case 'R': return instantiate(false);
      case '\x81': return instantiate(true);
      case 'b': pop(); return;  // BUILD: attributes are of no use to us.
      default:
        throw UserError("a pickle in the archive uses opcode 0x{:02x}, which is not supported",
                        static_cast<unsigned char>(opcode));
    }
  }

  std::string_view take(size_t length) {
    if (length > rest_.size()) malformed("it ends too soon");
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  int64_t number(size_t length) {
    if (length > sizeof(int64_t)) malformed("an integer has more than 64 bits");
    int64_t value = 0;
    std::memcpy(&value, take(length).data(), length);
    return value;
  }

  int64_t signedNumber(size_t length) {
    const auto value = static_cast<uint64_t>(number(length));
    const size_t unused = (64 - 8 * length) % 64;
    return static_cast<int64_t>(value << unused) >> unused;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  void push(Object object) {
    if (objects_.size() == kMostObjects) malformed("it has too many objects");
    stack_.push_back(&objects_.emplace_back(std::move(object)));
  }

  std::vector<Object*> pop(size_t count) {
    if (count > stack_.size()) malformed("its stack is empty");
    std::vector<Object*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Object* pop() { return pop(1)[0]; }

  Object& top() {
    if (stack_.empty()) malformed("its stack is empty");
    return *stack_.back();
  }

  std::vector<Object*> popMarked() {
    if (marks_.empty()) malformed("a mark is missing");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void extend(const std::vector<Object*>& items) {
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void memoize(int64_t key) { memo_[key] = &top(); }

  void recall(int64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) malformed("it refers to an object that it has not made");
    stack_.push_back(found->second);
  }

  void pushGlobal(std::string_view module, std::string_view name) {
    push({Kind::Global, 0, names_.emplace_back(fmt::format("{:.200}.{:.200}", module, name))});
  }

  void global() {
    const std::string_view module = line();
    pushGlobal(module, line());
  }

  void stackGlobal() {
    const std::vector<Object*> parts = pop(2);
    pushGlobal(parts[0]->text, parts[1]->text);
  }

  void instantiate(bool isNew) {
    const std::vector<Object*> parts = pop(2);
    // A named tuple passes its fields to `__new__`.
    if (isNew && !parts[1]->items.empty()) return stack_.push_back(parts[1]);
    if (parts[0]->text == "collections.OrderedDict") return push({Kind::Dictionary});
    push({Kind::Instance, 0, parts[0]->text, {parts[1]}});
  }

  std::string_view rest_;
  std::deque<Object> objects_;
  std::deque<std::string> names_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, Object*> memo_;
};

const Object& item(const Object& sequence, size_t position, Kind kind) {
  if (position >= sequence.items.size() || sequence.items[position]->kind != kind) {
    malformed("a tensor's record is not as torch writes it");
  }
  return *sequence.items[position];
}

std::vector<int64_t> integers(const Object& sequence) {
  std::vector<int64_t> numbers(sequence.items.size());
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = item(sequence, i, Kind::Int).bits;
  return numbers;
}

std::optional<DType> dtypeNamed(std::string_view name) {
  const loader::DTypeInfo* known = loader::findDType(&loader::DTypeInfo::pickle, name);
  return known != nullptr ? std::optional(static_cast<DType>(known->number)) : std::nullopt;
}

StoredTensor scalarTensor(const Object& number) {
  const auto bits = std::make_shared<int64_t>(number.bits);
  StoredTensor tensor{.dtype = DType::I64, .storage = {std::as_bytes(std::span(&*bits, 1)), bits}};
  if (number.kind == Kind::Float) tensor.dtype = DType::F64;
  if (number.kind == Kind::Bool) tensor.dtype = DType::Bool;
  return tensor;
}

class LeafCollector {
 public:
  LeafCollector(const Zip& zip, std::string folder) : zip_(zip), folder_(std::move(folder)) {}

  std::vector<SavedLeaf> leaves;

  void collect(const Object& object, const std::string& path, int depth) {
    if (depth > kDeepestNesting) malformed("it is nested too deeply");
    if (++visits_ > kMostObjects) malformed("it has too many objects");
    switch (object.kind) {
      case Kind::Sequence:
        for (size_t i = 0; i < object.items.size(); ++i) {
          collect(*object.items[i], extended(path, std::to_string(i)), depth + 1);
        }
        return;
      case Kind::Dictionary:
        for (size_t i = 0; i + 1 < object.items.size(); i += 2) {
          const Object& key = *object.items[i];
          const std::string label(key.kind == Kind::Int ? std::to_string(key.bits) : key.text);
          collect(*object.items[i + 1], extended(path, label), depth + 1);
        }
        return;
      case Kind::Bool:
      case Kind::Int:
      case Kind::Float: leaves.push_back({path, scalarTensor(object)}); return;
      case Kind::Instance: return collectInstance(object, path, depth);
      case Kind::None: leaves.push_back({path, {}, "None"}); return;
      case Kind::String: leaves.push_back({path, {}, "a string"}); return;
      default: leaves.push_back({path, {}, "a class or a storage"});
    }
  }

 private:
  static std::string extended(const std::string& path, const std::string& label) {
    constexpr size_t kLongestPath = 1024;
    if (path.size() + label.size() > kLongestPath) malformed("a key is too long");
    return path.empty() ? label : path + "." + label;
  }

  void collectInstance(const Object& object, const std::string& path, int depth) {
    const std::string_view maker = object.text;
    const Object& arguments = item(object, 0, Kind::Sequence);
    if (maker.starts_with("torch._utils._rebuild_parameter")) {
      collect(item(arguments, 0, Kind::Instance), path, depth + 1);
    } else if (maker == "torch._utils._rebuild_tensor_v2") {
      const Object& id = item(item(arguments, 0, Kind::Storage), 0, Kind::Sequence);
      addTensor(arguments, item(id, 1, Kind::Global).text, 6, path);
    } else if (maker == "torch._utils._rebuild_tensor_v3") {
      addTensor(arguments, item(arguments, 6, Kind::Global).text, 7, path);
    } else if (maker == "torch._tensor._rebuild_from_type_v2") {
      // A subclass, or a plain tensor with Python attributes.
      const std::string_view type = item(arguments, 1, Kind::Global).text;
      if (type != "torch.Tensor") {
        SavedLeaf leaf{path, {}, fmt::format("the tensor subclass {}", type)};
        if (item(arguments, 0, Kind::Global).text == "torch._utils._rebuild_wrapper_subclass") {
          leaf.wrapper = type;
          leaf.wrapped = tensorsAmong(arguments.items.back(), depth + 1);
        }
        leaves.push_back(std::move(leaf));
        return;
      }
      item(arguments, 2, Kind::Sequence);
      collect({Kind::Instance, 0, item(arguments, 0, Kind::Global).text, {arguments.items[2]}},
              path, depth + 1);
    } else if (maker == "torch._utils._rebuild_meta_tensor_no_storage") {
      leaves.push_back({path, {}, "a tensor on the meta device, with no data"});
    } else {
      leaves.push_back({path, {}, fmt::format("an object made by {:.200}", maker)});
    }
  }

  /// The tensors among an object's attributes: a dictionary, or a pair of them if it has slots.
  std::map<std::string, StoredTensor> tensorsAmong(const Object* state, int depth) {
    std::vector<SavedLeaf> outer = std::exchange(leaves, {});
    for (const Object* table : state->kind == Kind::Sequence
                                   ? std::span<const Object* const>(state->items)
                                   : std::span<const Object* const>(&state, 1)) {
      for (size_t i = 0; table->kind == Kind::Dictionary && i + 1 < table->items.size(); i += 2) {
        if (++visits_ > kMostObjects) malformed("it has too many objects");
        const Object& value = *table->items[i + 1];
        if (value.kind != Kind::Instance) continue;
        collect(value, extended("", std::string(table->items[i]->text)), depth);
      }
    }
    std::map<std::string, StoredTensor> tensors;
    for (const SavedLeaf& leaf : std::exchange(leaves, std::move(outer))) {
      if (leaf.tensor) tensors.emplace(leaf.path, *leaf.tensor);
      for (const auto& [path, tensor] : leaf.wrapped)
        tensors.emplace(extended(leaf.path, path), tensor);
    }
    return tensors;
  }

  /// The arguments are the storage, offset, sizes and strides; those from `flagsPosition` on tell
  /// of a lazy negation or conjugation.
  void addTensor(const Object& arguments, std::string_view type, size_t flagsPosition,
                 const std::string& path) {
    const std::optional<DType> dtype = dtypeNamed(type);
    if (!dtype) {
      leaves.push_back({path, {}, fmt::format("a tensor of {}", type)});
      return;
    }
    if (arguments.items.size() > flagsPosition && !arguments.items[flagsPosition]->items.empty()) {
      leaves.push_back({path, {}, "a lazily negated tensor"});
      return;
    }
    const Object& id = item(item(arguments, 0, Kind::Storage), 0, Kind::Sequence);
    const std::string_view key = item(id, 2, Kind::String).text;
    auto found = storages_.find(key);
    if (found == storages_.end()) {
      found =
          storages_.emplace(key, aligned(zip_.read(folder_ + "data/" + std::string(key)))).first;
    }
    StoredTensor tensor{.dtype = *dtype,
                        .shape = integers(item(arguments, 2, Kind::Sequence)),
                        .strides = integers(item(arguments, 3, Kind::Sequence)),
                        .offset = item(arguments, 1, Kind::Int).bits,
                        .storage = found->second};
    withErrorContext(fmt::format("tensor '{}'", path), [&] { checkBounds(tensor); });
    leaves.push_back({path, std::move(tensor)});
  }

  const Zip& zip_;
  std::string folder_;
  std::map<std::string_view, Bytes> storages_;
  size_t visits_ = 0;
};

}  // namespace

std::vector<SavedLeaf> readSaved(const Bytes& file) {
  static_assert(std::endian::native == std::endian::little);
  const Zip zip(file);
  const auto name = std::ranges::find_if(
      zip.names(), [](const std::string& entry) { return entry.ends_with("/data.pkl"); });
  if (name == zip.names().end()) malformed("data.pkl is missing");
  const std::string folder = name->substr(0, name->rfind('/') + 1);
  if (zip.contains(folder + "byteorder") && zip.read(folder + "byteorder").text() != "little") {
    throw UserError("its tensors are big-endian, which is not supported");
  }
  const Bytes pickle = zip.read(*name);
  Unpickler unpickler(pickle.text());
  LeafCollector collector(zip, folder);
  collector.collect(unpickler.load(), "", 0);
  return std::move(collector.leaves);
}

}  // namespace aotc::exporter
