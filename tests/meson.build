# A suite is an executable with `build_by_default: false`, given to test() with `protocol: 'gtest'`
# so that its cases are counted.
gtest_dep = declare_dependency(
  dependencies: [dependency('gtest', main: true), dependency('gmock')],
)

subdir('cuda')
subdir('ir')
subdir('exporter')
subdir('e2e/foreign')
subdir('kernels')
subdir('loader')
subdir('lowering')
subdir('triton_backend')
subdir('fuzz')
