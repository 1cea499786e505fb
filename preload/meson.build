# Only the headers: the preload must bring neither library into a program.
gnutls = dependency('gnutls', version: '>= 3.6.5', required: get_option('preload'))
if not gnutls.found()
  subdir_done()
endif

subdir('guard')

# Its hooks must end in jumps, whatever the type of the build.
loader = static_library(
  'preload-loader', 'loader.c',
  c_args: ['-O2', '-foptimize-sibling-calls'],
  include_directories: includes,
  implicit_include_directories: false,
  gnu_symbol_visibility: 'hidden',
)

preload = shared_library(
  'tlssep-preload',
  'alpn.c', 'complain.c', 'library.c', 'peer.c', 'process.c', 'pump.c', 'table.c', 'transfer.c',
  'tunnel.c',
  'gnutls/calls.c', 'gnutls/facts.c', 'gnutls/objects.c', 'gnutls/refused.c', 'gnutls/start.c',
  'gnutls/transport.c', 'gnutls/trust.c', 'gnutls/verify.c',
  'openssl/bio.c', 'openssl/calls.c', 'openssl/facts.c', 'openssl/objects.c', 'openssl/refused.c',
  'openssl/session.c', 'openssl/start.c', 'openssl/store.c', 'openssl/verify.c',
  link_whole: loader,
  dependencies: [
    guard_dep, tlssep_dep, threads,
    libssl.partial_dependency(compile_args: true),
    gnutls.partial_dependency(compile_args: true),
  ],
  include_directories: includes,
  implicit_include_directories: false,
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,-Bsymbolic-functions',
  install: true,
  install_dir: get_option('libdir') / 'tlssep',
  install_rpath: prefix == '/usr' ? '' : prefix / get_option('libdir'),
)

# The preload looks for it in its own directory.
executable(
  'tlssep-launch',
  'complain.c', 'guard/launcher.c',
  dependencies: [inspection_dep, tlssep_dep, libseccomp],
  include_directories: includes,
  implicit_include_directories: false,
  install: true,
  install_dir: get_option('libdir') / 'tlssep',
  install_rpath: prefix == '/usr' ? '' : prefix / get_option('libdir'),
)
