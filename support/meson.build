# The part that the loader links, which needs nothing but the standard library.
support_base_lib = static_library(
  'aotc_support_base',
  'cleanup.cpp',
  'file.cpp',
  'file_lease.cpp',
  'fork.cpp',
  'memory.cpp',
  'process.cpp',
  'processors.cpp',
  'staging.cpp',
  'thread_pool.cpp',
  include_directories: root_include,
  implicit_include_directories: false,  # Our error.h and memory.h would hide the system's.
  dependencies: [dependency('dl'), threads_dep],
  gnu_symbol_visibility: 'inlineshidden',
)
support_base_dep = declare_dependency(
  link_with: support_base_lib,
  include_directories: root_include,
  dependencies: [dependency('dl'), threads_dep],
)

if get_option('loader_only')
  subdir_done()
endif

support_lib = static_library(
  'aotc_support',
  'scratch_directory.cpp',
  'spelling.cpp',
  implicit_include_directories: false,
  dependencies: [support_base_dep, fmt_dep, llvm_dep],
)
support_dep = declare_dependency(link_with: support_lib, dependencies: [support_base_dep, fmt_dep])
