decorator_sources += files(
  'check.c',
  'orders.c',
  'requests.c',
  'round.c',
  'setup.c',
  'worker.c',
)
subdir('base')
subdir('stream')
subdir('tls')
subdir('verify')
