ir_lib = static_library(
  'aotc_ir',
  'arg.cpp',
  'dtype.cpp',
  'expr.cpp',
  'graph.cpp',
  'hash.cpp',
  'lexer.cpp',
  'parser.cpp',
  'parsing.cpp',
  'prims.cpp',
  'printer.cpp',
  'sym.cpp',
  'sym_atoms.cpp',
  'verify.cpp',
  'verify_prims.cpp',
  include_directories: root_include,
  dependencies: fmt_dep,
)
ir_dep = declare_dependency(
  link_with: ir_lib,
  include_directories: root_include,
  dependencies: fmt_dep,
)
