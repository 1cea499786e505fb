admin_path = prefix / get_option('libexecdir') / 'tlssep-admin'
command_sources += files('commands.c')
command_args += '-DADMIN_PATH="@0@"'.format(admin_path)

tlssep_admin = executable(
  'tlssep-admin',
  '../json.c', '../main.c',
  'candidates.c', 'check-live.c', 'identity-list.c', 'identity-remove.c',
  'account.c', 'check-grants.c', 'check-keys.c', 'check-signing.c', 'check-trust.c',
  'check.c', 'commands.c', 'dev.c', 'drop-in.c', 'explain.c', 'findings.c', 'identity-files.c',
  'identity-order.c', 'identity.c', 'known-anchors.c', 'pins.c', 'print-reference.c',
  'read-policy.c', 'rehearsal.c', 'renewal.c', 'signing-files.c', 'sites.c', 'suggest.c', 'text.c',
  status_sources,
  # The library itself and not a link to it, because tlssep status finds a decorator as it does.
  objects: libtlssep.extract_all_objects(recursive: false),
  link_args: lto,
  link_with: decorator_parts,
  dependencies: decorator_deps,
  install: true,
  install_dir: get_option('libexecdir'),
)
