decorator_sources += files(
  'connection.c',
  'relay.c',
  'wire.c',
)
