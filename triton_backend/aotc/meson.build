# The server looks in a folder of the backend's name, so the build has one too. The loader is linked
# in, so that this one file can be copied into a server's image.
shared_module(
  'triton_aotc',
  objects: libaotc.extract_objects('runtime/assertions.cpp'),
  link_whole: triton_backend_lib,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,--gc-sections',
    '-Wl,-z,nodelete',  # The server closes it, but the loader's threads may outlast that.
  ],
  link_depends: 'exports.map',
  dependencies: loader_static_dep,
  install: true,
  install_dir: libdir / 'triton-backends/aotc',
)
