// libstdc++ has reported its failed assertions through this function since GCC 12. With a copy of
// its own, libaotc also runs on the libstdc++ of GCC 11, as RHEL 9 has it.
#include <cstdio>
#include <cstdlib>

#if _GLIBCXX_RELEASE >= 12 && defined(_GLIBCXX_ASSERTIONS)
// NOLINTNEXTLINE(bugprone-*,readability-inconsistent-declaration-parameter-name)
void std::__glibcxx_assert_fail(const char* file, int line, const char* function,
                                const char* condition) noexcept {
  if (file != nullptr && function != nullptr && condition != nullptr) {
    std::fprintf(stderr, "%s:%d: %s: %s does not hold\n", file, line, function, condition);
  }
  std::abort();
}
#endif
