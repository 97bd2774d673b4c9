project(
  'aotc', 'cpp', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.3',
  default_options: [
    'cpp_std=c++20',
    'warning_level=2',
    'optimization=2',
    'debug=false',
    'libdir=lib',  # Where the compiler looks for the libtorch plug-in.
  ],
)

fs = import('fs')
wheel = get_option('wheel')

add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')

if wheel
  # The package's folder is the prefix, so that it works wherever pip puts it.
  prefix = import('python').find_installation(pure: false).get_install_dir() / 'aotc'
  bindir = prefix / 'bin'
  includedir = prefix / 'include'
  libdir = prefix / 'lib'
  add_project_link_arguments('-s', language: 'cpp')  # meson-python does not strip.
else
  prefix = get_option('prefix')
  bindir = prefix / get_option('bindir')
  includedir = prefix / get_option('includedir')
  libdir = prefix / get_option('libdir')
endif

root_include = include_directories('.')
threads_dep = dependency('threads')

if not get_option('loader_only')
  fmt_dep = dependency('fmt', static: false)
  spdlog_dep = dependency('spdlog', static: false)
  llvm_dep = dependency(
    'llvm',
    version: ['>= 19', '< 20'],
    method: 'config-tool',
    include_type: 'system',
    static: false,
  )
  llvm_libdir = llvm_dep.get_variable(configtool: 'libdir')
  compiler_link_args = ['-Wl,--build-id']  # The compile cache tells builds apart by it.
  if wheel
    subdir('install/wheel')
  endif
endif

subdir('support')
subdir('loader')
subdir('loader/torch')
subdir('triton_backend')
subdir('install')
if not wheel
  subdir('samples')
  subdir('benchmarks/programs')
  subdir('tests/loader/targets')
endif
if get_option('loader_only')
  subdir_done()
endif

subdir('ir')
subdir('exporter')
subdir('lowering')
subdir('kernels')
subdir('packager')
subdir('diagnostics')
subdir('cli')
subdir('python')
if not wheel and dependency('gmock', required: false).found()
  subdir('tests')
endif
