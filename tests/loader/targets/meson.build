executable('run_raw', 'run_raw.cpp', dependencies: libaotc_dep)
