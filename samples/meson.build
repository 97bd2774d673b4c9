# C++17, to hold the installed headers to what they promise.
executable('run_model', 'run_model.cpp', dependencies: libaotc_dep, override_options: 'cpp_std=c++17')
executable(
  'generate',
  'generate.cpp',
  dependencies: [libaotc_dep, threads_dep],
  override_options: 'cpp_std=c++17',
)

# docs/install.md and docs/tutorial.md build these. This tells clang-tidy how.
static_library(
  'other_samples',
  'c/predict.c',
  'cmake/predict.cpp',
  'service/serve.cpp',
  dependencies: libaotc_dep,
  override_options: 'cpp_std=c++17',
  build_by_default: false,
)
