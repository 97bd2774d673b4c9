// Functions that are compiled together into one object file.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/codegen/code.h"

namespace aotc::kernels {

/// Distinct modules may be used by different threads at once.
class Module {
 public:
  enum class Type : uint8_t {
    Void,
    I32,
    I64,
    Pointer,
    /// What is written through it is reached through no other parameter.
    Unaliased,
  };
  enum class Visibility : uint8_t { Inlined, Library, Exported };

  struct Signature {
    std::string name;
    std::vector<Type> parameters;
    Type result = Type::Void;
    Visibility visibility = Visibility::Library;
    /// If not 0, it is a GPU's kernel, for blocks of so many threads.
    int threads = 0;
  };

  explicit Module(const Target& target);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// Pointer parameters point to bytes. A function has to be defined before its module calls it.
  void define(const Signature& signature,
              const std::function<void(Code&, const std::vector<Val>& parameters)>& body);

  /// Without this, `compile` is many times quicker, and its code is several times slower.
  void optimize();
  /// As LLVM IR.
  std::string text() const;
  /// The bytes of an ELF object file or, for a GPU, PTX.
  std::string compile();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace aotc::kernels
