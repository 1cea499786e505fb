decorator_sources += files(
  'chain.c',
  'pem.c',
  'suites.c',
  'x509.c',
)
