decorator_sources += files(
  'address.c',
  'ask.c',
  'cache.c',
  'certificates.c',
  'events.c',
  'keeper_link.c',
  'task.c',
)
