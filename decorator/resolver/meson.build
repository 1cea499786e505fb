decorator_sources += files(
  'resolver.c',
)
