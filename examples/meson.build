foreach name : ['client', 'greeter', 'select', 'server']
  executable(name, name + '.c', dependencies: tlssep_dep)
endforeach

executable('fileserver', 'fileserver.c', 'http.c', dependencies: tlssep_dep)

subdir('confine')
