decorator_sources += files(
  'address.c',
  'ask.c',
  'cache.c',
  'events.c',
  'keeper_link.c',
  'task.c',
)
