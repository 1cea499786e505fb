decorator_sources += files(
  'basis.c',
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
