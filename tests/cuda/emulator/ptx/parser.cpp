#include <cuda.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>

#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/ptx/decoder.h"
#include "tests/cuda/emulator/state.h"

namespace emulator::ptx {
namespace {

/// A token is one mark, a string, or a word. Words include their dots, as in `ld.global.f32`.
class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) { next(); }

  std::string_view peek() const { return token_; }
  /// Of the last token that was taken.
  uint32_t line() const { return takenLine_; }

  std::string_view next() {
    takenLine_ = line_;
    skipBlanks();
    size_t length = 0;
    while (length < rest_.size()) {
      if (rest_.substr(length).starts_with("::")) {
        length += 2;
      } else if (inWord(rest_[length])) {
        ++length;
      } else {
        break;
      }
    }
    if (rest_.starts_with('"')) length = rest_.find('"', 1) + 1;
    const std::string_view found = rest_.substr(0, std::max<size_t>(length, 1));
    rest_.remove_prefix(found.size());
    return std::exchange(token_, found);
  }

  bool accept(std::string_view token) { return token_ == token && (next(), true); }

  void expect(std::string_view token) {
    if (!accept(token)) {
      reject("expected '" + std::string(token) + "' before '" + std::string(token_) + "'");
    }
  }

  void skipLine() {
    for (const uint32_t line = takenLine_; line_ == line && !token_.empty();) next();
  }

 private:
  static bool inWord(unsigned char c) {
    return std::isalnum(c) || c == '.' || c == '%' || c == '_' || c == '$';
  }

  void skipBlanks() {
    while (!rest_.empty()) {
      size_t length = 1;
      if (rest_.starts_with("//")) {
        length = std::min(rest_.find('\n'), rest_.size());
      } else if (rest_.starts_with("/*")) {
        length = std::min(rest_.find("*/"), rest_.size() - 2) + 2;
      } else if (!std::isspace(static_cast<unsigned char>(rest_[0]))) {
        return;
      }
      line_ += std::count(rest_.begin(), rest_.begin() + length, '\n');
      rest_.remove_prefix(length);
    }
  }

  std::string_view rest_, token_;
  uint32_t line_ = 1, takenLine_ = 1;
};

class Parser {
 public:
  Parser(Program& program, int device)
      : program_(program), device_(device), lexer_(program.source) {}

  void parseModule() {
    try {
      lexer_.expect(".version");
      program_.version = std::lround(10 * std::atof(std::string(lexer_.next()).c_str()));
      lexer_.expect(".target");
      if (!lexer_.peek().starts_with("sm_")) reject("the target is unknown");
      program_.target = std::atoi(lexer_.next().data() + 3);
      lexer_.expect(".address_size");
      lexer_.expect("64");
      while (!lexer_.peek().empty()) parseTopLevel();
    } catch (const Failure& failure) {
      violate(failure.code, "PTX line %u%s%s: %s", lexer_.line(), opcode_.empty() ? "" : ", ",
              std::string(opcode_).c_str(), failure.violation.c_str());
    }
  }

 private:
  void parseTopLevel() {
    const std::string_view word = lexer_.next();
    if (word == ".visible" || word == ".extern" || word == ".weak") return;
    if (word == ".file") return lexer_.skipLine();
    if (word == ".section") return skipDebugSection();
    if (word == ".entry") return parseKernel();
    if (word == ".func") reject("functions other than kernels are not emulated");
    if (word != ".global" && word != ".const" && word != ".shared") {
      reject("unknown directive '" + std::string(word) + "'");
    }
    auto [name, symbol, type] = parseVariable(word == ".shared" ? Space::Shared : Space::Global);
    if (symbol.space == Space::Global) {
      symbol.address = program_.allocations.emplace_back(allocate(device_, symbol.bytes));
      char* data = access(device_, symbol.address, symbol.bytes);
      std::memset(data, 0, symbol.bytes);
      uint32_t offset = 0;
      for (const Operand& item :
           lexer_.accept("=") ? parseOperand().elements() : std::vector<Operand>()) {
        if (item.kind == Operand::Name || offset >= symbol.bytes) reject("a bad initializer");
        std::memcpy(data + offset, &item.value, type.bytes);
        offset += type.bytes;
      }
    }
    lexer_.expect(";");
    symbols_[name] = symbol;
  }

  void skipDebugSection() {
    while (!lexer_.accept("}")) {
      if (lexer_.next().empty()) reject("the text ends inside a section");
    }
  }

  struct Declaration {
    std::string_view name;
    Symbol symbol;
    Type type;
  };

  Type parseType() {
    const std::string_view word = lexer_.next();
    const auto type = word.starts_with('.') ? typeNamed(word.substr(1)) : std::nullopt;
    if (!type) reject("unknown type '" + std::string(word) + "'");
    return *type;
  }

  Declaration parseVariable(Space space) {
    const uint32_t alignment = lexer_.accept(".align") ? parseInteger() : 0;
    const Type type = parseType();
    // What a parameter points to is a hint.
    while (lexer_.peek().starts_with('.')) {
      if (lexer_.next().ends_with(".align")) parseInteger();
    }
    const std::string_view name = lexer_.next();
    uint32_t bytes = type.bytes;
    while (lexer_.accept("[")) {
      bytes *= lexer_.peek() == "]" ? 0 : parseInteger();
      lexer_.expect("]");
    }
    return {name, {space, bytes, alignment ? alignment : type.bytes}, type};
  }

  void parseKernel() {
    Kernel& kernel = program_.kernels.emplace_back();
    kernel.name = lexer_.next();
    Decoder decoder(kernel, symbols_);
    lexer_.expect("(");
    while (lexer_.accept(".param")) {
      const Declaration parameter = parseVariable(Space::Parameter);
      decoder.declareSymbol(parameter.name, parameter.symbol);
      lexer_.accept(",");
    }
    lexer_.expect(")");
    while (!lexer_.accept("{")) {
      const std::string_view directive = lexer_.next();
      Extent extent{1, 1, 1};
      for (uint32_t& size : extent) {
        size = parseInteger();
        if (!lexer_.accept(",")) break;
      }
      if (directive == ".maxntid") {
        kernel.maxThreads = volume(extent);
      } else if (directive == ".reqntid") {
        kernel.requiredBlock = extent;
      } else if (directive != ".minnctapersm" && directive != ".maxnreg") {
        reject("unknown directive '" + std::string(directive) + "'");
      }
    }
    parseScope(decoder);
    decoder.finish();
  }

  void parseScope(Decoder& decoder) {
    decoder.openScope();
    while (!lexer_.accept("}")) {
      const std::string_view word = lexer_.next();
      if (word.empty()) reject("the text ends inside a kernel");
      if (word == "{") {
        parseScope(decoder);
      } else if (word == ".reg" || word.starts_with(".reg.")) {
        parseRegisters(decoder, word == ".reg" ? parseType() : typeNamed(word.substr(5)));
      } else if (word == ".shared" || word == ".local") {
        const Declaration variable = parseVariable(word == ".local" ? Space::Local : Space::Shared);
        decoder.declareSymbol(variable.name, variable.symbol);
        lexer_.expect(";");
      } else if (word == ".pragma" || word == ".loc") {
        lexer_.skipLine();
      } else if (lexer_.accept(":")) {
        decoder.label(word);
      } else if (word != ";") {
        parseStatement(decoder, word);
      }
    }
    decoder.closeScope();
  }

  void parseRegisters(Decoder& decoder, std::optional<Type> type) {
    if (!type) reject("unknown type");
    do {
      const std::string_view name = lexer_.next();
      const uint64_t count = lexer_.accept("<") ? parseInteger() : 0;
      lexer_.accept(">");
      decoder.declareRegisters(name, type->bytes, count);
    } while (lexer_.accept(","));
    lexer_.expect(";");
  }

  void parseStatement(Decoder& decoder, std::string_view first) {
    Statement statement{.line = lexer_.line(), .opcode = first};
    if (first == "@") {
      statement.guard = parseOperand();
      statement.opcode = lexer_.next();
    }
    opcode_ = statement.opcode;
    if (lexer_.peek() != ";") {
      do {
        statement.operands.push_back(parseOperand());
      } while (lexer_.accept(","));
    }
    lexer_.expect(";");
    decoder.decode(statement);
    opcode_ = {};
  }

  Operand parseOperand() {
    Operand result;
    if (lexer_.accept("{")) {
      result.kind = Operand::List;
      do {
        result.parts.push_back(parseOperand());
      } while (lexer_.accept(","));
      lexer_.expect("}");
      return result;
    }
    if (lexer_.accept("[")) {
      result = parseOperand();
      lexer_.expect("]");
      return result;
    }
    if (lexer_.peek() == "-" || std::isdigit(static_cast<unsigned char>(*lexer_.peek().data()))) {
      return parseLiteral();
    }
    result.negated = lexer_.accept("!");
    result.name = lexer_.next();
    if (lexer_.accept("+") || lexer_.peek() == "-") result.value = parseInteger();
    if (lexer_.accept("|")) return {.kind = Operand::List, .parts = {result, parseOperand()}};
    return result;
  }

  Operand parseLiteral() {
    const bool negative = lexer_.accept("-");
    const std::string word(lexer_.next());
    const int prefix = word.size() > 2 && word[0] == '0' ? std::tolower(word[1]) : 0;
    Operand result;
    char* end = nullptr;
    if (prefix == 'f' || prefix == 'd') {
      result.kind = prefix == 'f' ? Operand::Float : Operand::Double;
      result.value = std::strtoull(word.c_str() + 2, &end, 16);
      if (negative) result.value ^= uint64_t{1} << (prefix == 'f' ? 31 : 63);
    } else if (word.find('.') != std::string::npos) {
      result.kind = Operand::Double;
      result.value = std::bit_cast<uint64_t>((negative ? -1 : 1) * std::strtod(word.c_str(), &end));
    } else {
      result.kind = Operand::Integer;
      result.value = std::strtoull(word.c_str(), &end, 0);
      if (negative) result.value = -result.value;
      if (*end == 'U') ++end;
    }
    if (*end || word.empty()) reject("'" + word + "' is not a number");
    return result;
  }

  uint64_t parseInteger() { return parseLiteral().value; }

  Program& program_;
  int device_;
  Lexer lexer_;
  Symbols symbols_;
  /// Of the statement that is being read.
  std::string_view opcode_;
};

}  // namespace

Program::~Program() {
  for (const uint64_t address : allocations) release(address);
}

std::unique_ptr<Program> parse(std::string_view source, int device) {
  auto program = std::make_unique<Program>();
  program->source = source;
  Parser(*program, device).parseModule();
  return program;
}

}  // namespace emulator::ptx
