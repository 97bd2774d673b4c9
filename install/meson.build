# How other build systems find the installed loader.
settings = {
  'version': meson.project_version(),
  'soname': 'libaotc.so.' + soversion,
  'libdir_to_includedir': fs.relative_to(includedir, libdir),
  'rpath': libdir.startswith('/usr/lib') and not wheel ? '' : '-Wl,-rpath,${libdir}',
}
folders = {
  'aotc.pc': libdir / 'pkgconfig',
  'aotcConfig.cmake': libdir / 'cmake/aotc',
  'aotcConfigVersion.cmake': libdir / 'cmake/aotc',
}
if wheel
  folders += {'libaotc.so': libdir}
endif
foreach name, folder : folders
  configure_file(input: name + '.in', output: name, configuration: settings, install_dir: folder)
endforeach

# A wheel has these in its metadata.
if not wheel
  install_data('../LICENSE', '../THIRD_PARTY_NOTICES', install_dir: get_option('datadir') / 'doc/aotc')
endif
