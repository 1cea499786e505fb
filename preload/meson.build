# Only the headers: the preload must bring neither library into a program.
gnutls = dependency('gnutls', version: '>= 3.6.5', required: get_option('preload'))
if not gnutls.found()
  subdir_done()
endif

preload = shared_library(
  'tlssep-preload',
  'library.c', 'peer.c', 'process.c', 'tunnel.c',
  'gnutls/calls.c', 'gnutls/objects.c', 'gnutls/start.c', 'gnutls/verify.c',
  'openssl/calls.c', 'openssl/objects.c', 'openssl/start.c', 'openssl/store.c', 'openssl/verify.c',
  dependencies: [
    tlssep_dep, threads,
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
