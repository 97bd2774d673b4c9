llvm_dep = dependency('llvm', version: ['>= 19', '< 20'], method: 'config-tool', include_type: 'system')

kernels_lib = static_library(
  'aotc_kernels',
  'code.cpp',
  'cpu/attention.cpp',
  'cpu/gemm.cpp',
  'cpu/loop.cpp',
  'cpu/microkernel.cpp',
  'cpu/ordered.cpp',
  'cpu/groups.cpp',
  'cpu/work.cpp',
  'emitter.cpp',
  'emitter_index.cpp',
  'emitter_reduce.cpp',
  'generate.cpp',
  'host.cpp',
  'math.cpp',
  'module.cpp',
  'target.cpp',
  dependencies: [lowering_dep, runtime_dep, llvm_dep],
)
kernels_dep = declare_dependency(link_with: kernels_lib, dependencies: lowering_dep)
