decorator_sources += files(
  'dane.c',
  'methods.c',
  'names.c',
  'path.c',
  'revocation.c',
  'strict.c',
  'supplied.c',
  'tlsa.c',
  'verification.c',
  'verify.c',
)
