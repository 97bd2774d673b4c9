python = import('python').find_installation(modules: 'nanobind', pure: false, required: wheel)
if not python.found()
  message('The Python package is left out, since there is no Python with nanobind')
  subdir_done()
endif

python.install_sources('_aotc_launcher.py')
subdir('aotc')
