# The backend for NVIDIA's Triton Inference Server.
triton_backend_lib = static_library(
  'triton_backend',
  'backend.cpp',
  'config.cpp',
  'cuda_driver.cpp',
  'errors.cpp',
  'independence.cpp',
  'instance.cpp',
  'memory.cpp',
  'model.cpp',
  'request.cpp',
  'sequences.cpp',
  'signature.cpp',
  # Or else memory.h would hide the C library's.
  implicit_include_directories: false,
  include_directories: [root_include, api_include],
  dependencies: dependency('nlohmann_json'),
  gnu_symbol_visibility: 'inlineshidden',
)
subdir('aotc')
