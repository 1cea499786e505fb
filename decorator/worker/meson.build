decorator_sources += files(
  'check.c',
  'orders.c',
  'requests.c',
  'review.c',
  'round.c',
  'rulings.c',
  'setup.c',
  'worker.c',
)
subdir('base')
subdir('stream')
subdir('tls')
subdir('verify')
