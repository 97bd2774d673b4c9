kernels_ptx = custom_target(
  input: 'kernels.cu',
  output: 'kernels.ptx',
  command: [nvcc, '-ptx', '-arch=compute_80', '-I@SOURCE_ROOT@', '@INPUT@', '-o', '@OUTPUT@'],
  depend_files: '../../../loader/format/abi_cuda.h',
)
kernel_images = [kernels_ptx]
foreach architecture : ['80', '86', '90']
  kernel_images += custom_target(
    input: kernels_ptx,
    output: 'kernels_' + architecture + '.cubin',
    command: [ptxas, '-arch=sm_' + architecture, '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

# The compiler cannot see through `.incbin`, so this header changes whenever the images do.
kernels_header = custom_target(
  input: kernel_images,
  output: 'kernel_images.h',
  command: [
    'sh', '-c', 'echo "#define AOTC_KERNELS \"$0\" /* $(cat "$@" | cksum) */"',
    meson.current_build_dir(), '@INPUT@',
  ],
  capture: true,
)

cuda_test_model = shared_module(
  'cuda_test_model',
  'model.c',
  kernels_header,
  include_directories: root_include,
  override_options: 'b_sanitize=none',
  build_by_default: false,
)

cuda_loader_tests = executable(
  'cuda_loader_tests',
  '../fixture.cpp',
  'call_test.cpp',
  'cuda_fixture.cpp',
  'declarations_test.cpp',
  'graph_test.cpp',
  'load_test.cpp',
  'stream_test.cpp',
  'vendor_test.cpp',
  cpp_args: [
    '-DAOTC_TEST_MODEL="@0@"'.format(cuda_test_model.full_path()),
    '-DAOTC_PTXAS="@0@"'.format(ptxas.full_path()),
    '-DAOTC_EMULATOR="@0@"'.format(emulated_cuda.full_path()),
  ],
  link_with: emulated_cuda,
  link_depends: cuda_test_model,
  dependencies: [cuda_headers_dep, gtest_dep, loader_core_dep, loader_static_dep],
  override_options: 'optimization=0',
  build_by_default: false,
)
test('cuda loader', cuda_loader_tests, protocol: 'gtest', timeout: 300)
