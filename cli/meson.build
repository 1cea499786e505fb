command_sources = files('main.c')
command_deps = [tlssep_dep]
command_args = []
subdir('proxy')
subdir('run')
subdir('status')
subdir('admin')

tlssep_command = executable(
  'tlssep', command_sources,
  c_args: command_args,
  dependencies: command_deps,
  include_directories: includes,
  install: true,
  install_rpath: prefix == '/usr' ? '' : prefix / get_option('libdir'),
)
