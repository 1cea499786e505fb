# What decorator_parts leaves out, but for main.c. The fuzz targets use it too.
decorator_others = static_library(
  'others', '../../decorator/keeper/notice.c', '../../decorator/keeper/vault.c',
  '../../decorator/worker/tls/records.c',
  dependencies: decorator_deps,
)

rogue_dep = declare_dependency(
  link_with: [
    static_library('rogue', 'rogue.c', dependencies: [support_dep, decorator_deps]),
    decorator_others, decorator_parts,
  ],
  link_args: ['-Wl,--wrap=answer_question,--wrap=enter_sandbox_or_die',
              '-Wl,--wrap=listener_account,--wrap=worker_run'],
  dependencies: decorator_deps,
)
liar_dep = declare_dependency(
  link_with: static_library('liar', 'liar.c', dependencies: [support_dep, channel_dep]),
  dependencies: channel_dep,
)

foreach name, uses : {
  'keeper': rogue_dep, 'kills': [], 'requests': liar_dep, 'rings': liar_dep, 'sandbox': rogue_dep,
  'sets': liar_dep,
}
  test('boundary-' + name, executable('boundary-' + name, name + '.c', dependencies: [support_dep, uses]),
       env: { 'TLSSEP_CLI': tlssep_command.full_path(), 'TLSSEP_DECORATOR': decorator.full_path() },
       depends: [tlssep_command, decorator], suite: 'boundary', timeout: 0)
endforeach

# For tests/e2e/cli/test_status_liars.py.
executable(
  'lying-worker', 'lying-worker.c', decorator_rest,
  link_with: decorator_parts,
  link_args: '-Wl,--wrap=orders_serve',
  dependencies: decorator_deps,
)
