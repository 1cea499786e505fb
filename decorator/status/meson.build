decorator_sources += files(
  'agent.c',
  'ledger.c',
  'messages.c',
  'place.c',
  'presence.c',
  'tally.c',
  'upgrade.c',
  'usage.c',
)
