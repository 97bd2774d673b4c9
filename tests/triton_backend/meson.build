if cuda_found
  shared_module(
    'gpu_buffers',
    'gpu_buffers.cpp',
    include_directories: root_include,
    link_with: emulated_cuda,
    dependencies: dependency('dl'),
  )
endif
