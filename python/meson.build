subdir('aotc')
