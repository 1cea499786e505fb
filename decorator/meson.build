policy_dep = declare_dependency(
  link_with: static_library(
    'policy',
    'policy/config.c', 'policy/prepare.c', 'policy/select.c', 'policy/values.c', 'policy/vote.c',
    dependencies: [channel_dep, libconfig],
  ),
  dependencies: [channel_dep, libconfig],
)

decorator_deps = [policy_dep, libssl, libcrypto, libseccomp, threads, dependency('dl', required: false)]

# All but main.c and the two files with limits that tests shorten.
decorator_parts = static_library(
  'decorator',
  'chain.c', 'listener.c', 'pem.c', 'privilege.c', 'process.c', 'resolver.c', 'sandbox.c',
  'spawner.c', 'suites.c', 'x509.c',
  'keeper/files.c', 'keeper/grant.c', 'keeper/hardware.c', 'keeper/identity.c', 'keeper/keeper.c',
  'keeper/keys.c', 'keeper/log.c', 'keeper/sign.c', 'keeper/sources.c', 'keeper/state.c',
  'keeper/store.c',
  'worker/ask.c', 'worker/connection.c', 'worker/debug.c', 'worker/facts.c', 'worker/failure.c',
  'worker/handshake.c', 'worker/identity.c', 'worker/methods.c', 'worker/names.c',
  'worker/options.c', 'worker/path.c', 'worker/provider.c', 'worker/relay.c', 'worker/requests.c',
  'worker/revocation.c', 'worker/session.c', 'worker/strict.c', 'worker/supplied.c',
  'worker/tlsa.c', 'worker/verify.c', 'worker/wire.c', 'worker/worker.c',
  dependencies: decorator_deps,
)
decorator_rest = files('main.c', 'keeper/answers.c', 'worker/transfer.c')

decorator = executable(
  'tlssep-decorator', decorator_rest,
  link_with: decorator_parts,
  dependencies: decorator_deps,
  install: true,
  install_dir: get_option('libexecdir'),
)
decorator_brief = executable(
  'tlssep-decorator-brief', decorator_rest,
  c_args: ['-DREKEY_BYTES=1048576', '-DTICKET_KEY_SECONDS=2'],
  link_with: decorator_parts,
  dependencies: decorator_deps,
)
