# What an installation needs beside the programs. docs/install.md says what each file is for.
places = {
  'BINDIR': prefix / get_option('bindir'),
  'CONFIG_DIRECTORY': prefix / get_option('sysconfdir'),
  'DECORATOR_PATH': decorator_path,
  'SERVICE_DIRECTORY': service_directory,
}
examples_directory = get_option('datadir') / 'doc/tlssep/examples'

templates = {
  'tlssep.service': 'lib/systemd/system',
  'tlssep.socket': 'lib/systemd/system',
  'tlssep@.service': 'lib/systemd/system',
  'tlssep@.socket': 'lib/systemd/system',
  'certbot-deploy-hook': get_option('datadir') / 'tlssep',
  'tlssep-example.service': examples_directory,
}
foreach name, directory : templates
  configure_file(input: name + '.in', output: name, configuration: places, install_dir: directory)
endforeach

install_data('../tlssep.cfg.example', 'prometheus-rules.yml', install_dir: examples_directory)
install_data('completion.bash', rename: 'tlssep',
             install_dir: get_option('datadir') / 'bash-completion/completions')
