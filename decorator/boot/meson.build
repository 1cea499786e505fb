decorator_sources += files(
  'listener.c',
  'privilege.c',
  'service_log.c',
  'spawner.c',
)
