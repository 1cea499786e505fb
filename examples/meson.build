foreach name : ['client', 'greeter', 'select', 'server']
  executable(name, name + '.c', dependencies: tlssep_dep)
endforeach

executable('fileserver', 'fileserver.c', 'http.c', dependencies: tlssep_dep)

if fs.exists('confine/meson.build')
  subdir('confine')
endif
