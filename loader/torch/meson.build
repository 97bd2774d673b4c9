# Header-only, so they need no plug-in.
install_data(
  'include/aotc/torch.h',
  'include/aotc/torch_types.h',
  install_dir: includedir / 'aotc',
)

# The libtorch plug-in: the only code that includes libtorch.
torch_root = get_option('torch')
if torch_root == ''
  subdir_done()
endif

# Flags rather than include_directories, which refuses absolute paths into the source tree. The hash
# makes another release of torch rebuild everything, whatever the times of its files.
torch_version_file = torch_root / 'include/torch/csrc/api/include/torch/version.h'
if fs.exists(torch_root / 'include/torch/headeronly/version.h')
  torch_version_file = torch_root / 'include/torch/headeronly/version.h'
endif
torch_dep = declare_dependency(
  compile_args: [
    '-isystem' + torch_root / 'include',
    '-isystem' + torch_root / 'include/torch/csrc/api/include',
    '-DAOTC_TORCH_RELEASE=' + fs.hash(torch_version_file, 'md5'),
  ],
  link_args: [
    '-L' + torch_root / 'lib',
    '-ltorch_cpu',
    '-lc10',
    '-Wl,-rpath,' + torch_root / 'lib',
  ],
  include_directories: [root_include, api_include, include_directories('include')],
)

# libtorch's headers take long to optimize, and none of this code is hot but `operators.cpp`.
trace_lib = static_library(
  'aotc_trace',
  files(
    '../../exporter/trace/archive.cpp',
    '../../exporter/trace/call_sites.cpp',
    '../../exporter/trace/program_writer.cpp',
    '../../exporter/trace/recorder.cpp',
  ),
  dependencies: [torch_dep, support_base_dep, dependency('minizip'), dependency('nlohmann_json')],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['optimization=0'],
)

torch_plugin = shared_library(
  'aotc_torch',
  'operators.cpp',
  'version.cpp',
  link_whole: trace_lib,
  dependencies: [torch_dep, dependency('dl')],
  gnu_symbol_visibility: 'inlineshidden',
  install: true,
)

torch_tool = executable(
  'aotc-torch',
  'tool.cpp',
  link_with: torch_plugin,
  dependencies: [torch_dep, dependency('dl')],
  override_options: ['optimization=0'],
  install: true,
  install_dir: get_option('libdir'),
  install_rpath: '$ORIGIN',
)

install_headers('include/aotc/trace.h', subdir: 'aotc')
