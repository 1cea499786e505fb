decorator_sources += files(
  'answers.c',
  'greeting.c',
  'items.c',
  'keeper.c',
  'key.c',
  'keys.c',
  'log.c',
  'pool.c',
  'sign.c',
  'sources.c',
  'state.c',
  'workers.c',
)
