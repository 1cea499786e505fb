decorator_sources += files(
  'listener.c',
  'privilege.c',
  'rehearsal.c',
  'service_log.c',
  'spare.c',
  'spawner.c',
)
