# Links the wheel's compiler so that it needs only the C and C++ system libraries. No flag of
# compilation differs from a plain build's, so the two share their cached objects.
llvm_config = find_program(llvm_dep.get_variable(configtool: 'bindir') / 'llvm-config')
llvm_targets = ['AArch64', 'NVPTX', 'X86']

llvm_archives = []
foreach name : run_command(
  llvm_config, '--link-static', '--libnames', 'lto', 'option', 'passes', llvm_targets,
  check: true,
).stdout().split()
  if not name.startswith('libPolly')
    llvm_archives += llvm_libdir / name
  endif
endforeach

absent_targets = ''
foreach name : run_command(llvm_config, '--targets-built', check: true).stdout().split()
  if name not in llvm_targets
    absent_targets += f'ABSENT_TARGET(@name@)\n'
  endif
endforeach
llvm_stubs = static_library(
  'aotc_llvm_stubs',
  configure_file(
    input: 'llvm_stubs.c.in',
    output: 'llvm_stubs.c',
    configuration: {'absent_targets': absent_targets},
  ),
)

llvm_dep = declare_dependency(
  link_args: llvm_archives,
  link_with: llvm_stubs,
  dependencies: llvm_dep.partial_dependency(compile_args: true, includes: true),
)

# Debian has no archives of these two, so the shared libraries lie beside the compiler.
foreach name, dep : {'fmt': fmt_dep, 'spdlog': spdlog_dep}
  library = dep.get_variable(pkgconfig: 'libdir') / f'lib@name@.so'
  if fs.exists(library)
    headers = run_command('objdump', '--private-headers', library, check: true).stdout()
    soname = headers.split('SONAME')[1].split()[0]
    fs.copyfile(library, soname, install: true, install_dir: bindir)
  endif
endforeach
# The older tag, RPATH, also serves spdlog's own need of fmt.
compiler_link_args += ['-Wl,--gc-sections', '-Wl,--disable-new-dtags,-rpath,$ORIGIN']
