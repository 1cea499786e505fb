decorator_sources += files(
  'files.c',
  'grant.c',
  'hardware.c',
  'identity.c',
  'keeper.c',
  'keys.c',
  'log.c',
  'sign.c',
  'sources.c',
  'state.c',
  'store.c',
)
