decorator_sources += files(
  'listener.c',
  'privilege.c',
  'spawner.c',
)
