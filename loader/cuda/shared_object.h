// Opens NVIDIA's libraries, none of which the loader is linked with.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <string>

namespace aotc::loader::cuda {

/// Stays loaded for the life of the process, since these libraries cannot be unloaded safely.
class SharedObject {
 public:
  /// Opens the path in the environment's `variable` if that is set. Otherwise it takes the first of
  /// `names` that is loaded already, or else in `folders`, or else on the system. Throws Error,
  /// which says why.
  SharedObject(const char* variable, std::span<const char* const> names,
               std::span<const std::filesystem::path> folders = {});

  /// For a library that has one name in CUDA 13 and another in CUDA 12. The first needs a driver
  /// of that version.
  static SharedObject ofToolkit(const char* variable, const std::array<const char*, 2>& names,
                                int driverVersion, std::span<const std::filesystem::path> folders) {
    return {variable, std::span(names).subspan(driverVersion < 13000 ? 1 : 0), folders};
  }

  const std::string& path() const { return path_; }

  /// Leaves `function` null if there is no such symbol.
  template <typename Function>
  bool find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(symbol(name));
    return function != nullptr;
  }

  /// Throws Error if there is no such symbol.
  template <typename Function>
  void require(const char* name, Function*& function) const {
    if (!find(name, function)) throwMissing(name);
  }

 private:
  bool open(const std::string& path, int flags);
  void* symbol(const char* name) const;
  [[noreturn]] void throwMissing(const char* name) const;

  void* handle_ = nullptr;
  std::string path_;
};

}  // namespace aotc::loader::cuda
