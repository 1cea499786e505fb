decorator_sources += files(
  'bundle.c',
  'chain.c',
  'crl.c',
  'digest.c',
  'memory.c',
  'pem.c',
  'signature.c',
  'suites.c',
  'x509.c',
)
