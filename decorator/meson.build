policy_dep = declare_dependency(
  link_with: static_library(
    'policy',
    'policy/config.c', 'policy/prepare.c', 'policy/select.c', 'policy/stanza.c',
    'policy/values.c', 'policy/vote.c',
    dependencies: [channel_dep, libconfig],
  ),
  dependencies: [channel_dep, libconfig],
)

decorator_deps = [
  policy_dep, standin_dep, libssl, libcrypto, libseccomp, threads, dependency('dl', required: false),
]

# All but main.c and the files with limits that tests shorten.
decorator_sources = []
subdir('boot')
subdir('keeper')
subdir('load')
subdir('pki')
subdir('process')
subdir('resolver')
subdir('rpc')
subdir('status')
subdir('worker')
decorator_parts = static_library('decorator', decorator_sources, dependencies: decorator_deps)
decorator_rest = files('main.c', 'keeper/notice.c', 'keeper/vault.c', 'worker/tls/records.c')

decorator = executable(
  'tlssep-decorator', decorator_rest,
  link_with: decorator_parts,
  dependencies: decorator_deps,
  install: true,
  install_dir: get_option('libexecdir'),
)
decorator_brief = executable(
  'tlssep-decorator-brief', decorator_rest,
  c_args: ['-DREKEY_BYTES=1048576', '-DSECURE_HEAP_KIB=128', '-DTICKET_KEY_SECONDS=2'],
  link_with: decorator_parts,
  dependencies: decorator_deps,
)
