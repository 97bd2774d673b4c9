test(
  'kernels',
  executable(
    'kernels_test',
    'microkernel_test.cpp',
    dependencies: [kernels_dep, gtest_dep],
    override_options: ['optimization=0'],
    build_by_default: false,
  ),
  protocol: 'gtest',
)
