decorator_sources += files(
  'context.c',
  'debug.c',
  'facts.c',
  'failure.c',
  'handshake.c',
  'identity.c',
  'narrow.c',
  'options.c',
  'provider.c',
  'session.c',
)
