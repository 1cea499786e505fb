decorator_sources += files(
  'forbidden.c',
  'process.c',
  'sandbox.c',
)
