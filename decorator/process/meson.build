decorator_sources += files(
  'process.c',
  'sandbox.c',
)
