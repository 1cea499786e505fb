tlssep_command = executable(
  'tlssep',
  'connect.c',
  'dev.c',
  'main.c',
  c_args: '-DCOMMAND_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [tlssep_dep, libcrypto],
  install: true,
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
)
