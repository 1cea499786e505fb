decorator_sources += files(
  'methods.c',
  'names.c',
  'path.c',
  'revocation.c',
  'strict.c',
  'tlsa.c',
  'verify.c',
)
