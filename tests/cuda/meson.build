# Everything here is compiled against NVIDIA's own headers, and so only where they are found.
toolkit = run_command('find_toolkit.py', check: true).stdout().strip().splitlines()
cuda_found = toolkit.length() > 0
summary('CUDA tests', cuda_found, bool_yn: true)
if not cuda_found
  subdir_done()
endif

nvcc = find_program(toolkit[0] / 'nvcc')
ptxas = find_program(toolkit[0] / 'ptxas')
cuda_header_flags = []
foreach index : range(1, toolkit.length())
  cuda_header_flags += ['-isystem', toolkit[index]]
endforeach
cuda_headers_dep = declare_dependency(
  compile_args: cuda_header_flags + ['-Wno-deprecated-declarations'],
)

emulator_flags = ['-ffp-contract=off', '-fno-math-errno', '-fno-strict-aliasing', '-fwrapv']
# The loader calls the driver through pointers of its own types, which agree only in the ABI.
emulator_flags += meson.get_compiler('cpp').get_supported_arguments('-fno-sanitize=function')
avx2 = meson.get_compiler('cpp').run(
  'int main() { return !__builtin_cpu_supports("x86-64-v3"); }',
  name: 'AVX2 for the emulated GPU',
)
if avx2.compiled() and avx2.returncode() == 0
  emulator_flags += '-march=x86-64-v3'
endif

emulated_cuda = shared_library(
  'emulated_cuda',
  'emulator/driver/capture.cpp',
  'emulator/driver/context.cpp',
  'emulator/driver/cubin.cpp',
  'emulator/driver/event.cpp',
  'emulator/driver/graph.cpp',
  'emulator/driver/lookup.cpp',
  'emulator/driver/module.cpp',
  'emulator/driver/stream.cpp',
  'emulator/driver/transfers.cpp',
  'emulator/libraries/cublaslt.cpp',
  'emulator/libraries/cudnn_descriptors.cpp',
  'emulator/libraries/cudnn_engines.cpp',
  'emulator/libraries/cudnn_operations.cpp',
  'emulator/libraries/cufft.cpp',
  'emulator/libraries/library.cpp',
  'emulator/memory.cpp',
  'emulator/ptx/accesses.cpp',
  'emulator/ptx/arithmetic.cpp',
  'emulator/ptx/bits.cpp',
  'emulator/ptx/comparisons.cpp',
  'emulator/ptx/conversions.cpp',
  'emulator/ptx/cooperation.cpp',
  'emulator/ptx/decoder.cpp',
  'emulator/ptx/execute.cpp',
  'emulator/ptx/float_steps.cpp',
  'emulator/ptx/integers.cpp',
  'emulator/ptx/matrices.cpp',
  'emulator/ptx/meter.cpp',
  'emulator/ptx/parser.cpp',
  'emulator/ptx/warp.cpp',
  'emulator/state.cpp',
  include_directories: root_include,
  cpp_args: emulator_flags,
  link_args: [
    '-Wl,-Bsymbolic',
    '-Wl,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'emulator/exports.map',
  ],
  link_depends: 'emulator/exports.map',
  dependencies: [cuda_headers_dep, threads_dep],
)

shared_library(
  'deviceless_cudnn',
  'deviceless_cudnn.cpp',
  link_args: '-Wl,-Bsymbolic',
  dependencies: cuda_headers_dep,
  gnu_symbol_visibility: 'default',
)
