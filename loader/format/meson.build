# The compiler writes the schema through C++ classes, and the loader reads it through C.
schema_c = custom_target(
  input: 'artifact.proto',
  output: ['artifact.pb-c.c', 'artifact.pb-c.h'],
  command: [find_program('protoc-c'), '-I@SOURCE_ROOT@', '--c_out=@BUILD_ROOT@', '@INPUT@'],
)

if get_option('loader_only')
  subdir_done()
endif

schema_cpp = custom_target(
  input: 'artifact.proto',
  output: ['artifact.pb.cc', 'artifact.pb.h'],
  command: [find_program('protoc'), '-I@SOURCE_ROOT@', '--cpp_out=@BUILD_ROOT@', '@INPUT@'],
)
