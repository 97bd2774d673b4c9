subdir('format')

# Linked statically and hidden, so that they cannot clash with a service's own copies.
runtime_deps = [
  dependency('libprotobuf-c', static: true),
  dependency('libzstd', static: true),
  dependency('libxxhash').partial_dependency(compile_args: true, includes: true),
  support_base_dep,
]

runtime_lib = static_library(
  'aotc_runtime',
  'cpu/call.cpp',
  'cpu/host.cpp',
  'cpu/stack.cpp',
  'cpu/thread_scratch.cpp',
  'foreign/calls.cpp',
  'foreign/operators.cpp',
  'foreign/schema_spelling.cpp',
  'foreign/torch_plugin.cpp',
  'format/container.cpp',
  'format/container_binary.cpp',
  'format/container_unpacked.cpp',
  'format/digest.cpp',
  'format/metadata.cpp',
  'runtime/block_cache.cpp',
  'runtime/library.cpp',
  'runtime/signature.cpp',
  'runtime/tensor.cpp',
  'runtime/weight_recipe.cpp',
  schema_c,
  include_directories: root_include,
  dependencies: [runtime_deps, dependency('nlohmann_json')],
  gnu_symbol_visibility: 'inlineshidden',
)
runtime_dep = declare_dependency(
  sources: schema_c[1],
  link_with: runtime_lib,
  include_directories: root_include,
  dependencies: runtime_deps,
)

api_lib = static_library(
  'aotc_api',
  'cpu/frame.cpp',
  'cuda/call.cpp',
  'cuda/call_memory.cpp',
  'cuda/capture.cpp',
  'cuda/choices.cpp',
  'cuda/completion.cpp',
  'cuda/cublaslt.cpp',
  'cuda/cudnn.cpp',
  'cuda/cudnn_attention.cpp',
  'cuda/cudnn_convolution.cpp',
  'cuda/cufft.cpp',
  'cuda/device.cpp',
  'cuda/epilogue.cpp',
  'cuda/frame.cpp',
  'cuda/graph_cache.cpp',
  'cuda/graph_maker.cpp',
  'cuda/kernels.cpp',
  'cuda/lanes.cpp',
  'cuda/memory.cpp',
  'cuda/planner.cpp',
  'cuda/products.cpp',
  'cuda/queue.cpp',
  'cuda/recording.cpp',
  'cuda/runtime.cpp',
  'cuda/shared_object.cpp',
  'cuda/trials.cpp',
  'cuda/vendors.cpp',
  'cuda/warm_graphs.cpp',
  'cuda/wheels.cpp',
  'runtime/blocks.cpp',
  'runtime/builds.cpp',
  'runtime/c_api.cpp',
  'runtime/checkpoint.cpp',
  'runtime/model.cpp',
  'runtime/session.cpp',
  'runtime/weight_block.cpp',
  'runtime/weight_match.cpp',
  cpp_args: '-DAOTC_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [runtime_dep, dependency('nlohmann_json')],
  gnu_symbol_visibility: 'inlineshidden',
)
api_include = include_directories('include')

# The public API, linked in. The command line and the Python package carry their own copies.
loader_static_dep = declare_dependency(
  link_with: api_lib,
  include_directories: api_include,
  dependencies: runtime_dep,
)

soversion = '1'
libaotc = shared_library(
  'aotc',
  'runtime/assertions.cpp',
  link_whole: api_lib,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,--gc-sections',
  ],
  link_depends: 'exports.map',
  dependencies: runtime_dep,
  soversion: soversion,
  version: wheel ? soversion : soversion + '.0.0',  # A wheel holds no symbolic links.
  install: true,
  install_dir: libdir,
)
libaotc_dep = declare_dependency(link_with: libaotc, include_directories: api_include)

# As data, since meson-python cannot place headers in a package.
install_data(
  'include/aotc/aotc.h',
  'include/aotc/artifact.h',
  'include/aotc/operator.h',
  'include/aotc/tensor.h',
  install_dir: includedir / 'aotc',
)

if get_option('loader_only')
  subdir_done()
endif

# What the compiler needs: the schema, the container's writer, and a way to run its own code.
protobuf_dep = dependency('protobuf-lite')
writer_lib = static_library(
  'aotc_writer',
  'format/container_writer.cpp',
  schema_cpp,
  dependencies: [runtime_dep, protobuf_dep],
)
loader_core_dep = declare_dependency(
  sources: schema_cpp[1],
  link_with: writer_lib,
  dependencies: [runtime_dep, protobuf_dep],
)
