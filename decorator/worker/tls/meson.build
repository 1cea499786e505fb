decorator_sources += files(
  'debug.c',
  'facts.c',
  'failure.c',
  'handshake.c',
  'identity.c',
  'options.c',
  'provider.c',
  'session.c',
  'supplied.c',
)
