command_sources = files('main.c')
command_deps = [tlssep_dep]
command_args = []
foreach part : ['proxy', 'run', 'admin']
  if fs.exists(part / 'meson.build')
    subdir(part)
  endif
endforeach

tlssep_command = executable(
  'tlssep', command_sources,
  c_args: command_args,
  dependencies: command_deps,
  include_directories: includes,
  install: true,
  install_rpath: prefix == '/usr' ? '' : prefix / get_option('libdir'),
)
