decorator_sources += files(
  'ask.c',
  'requests.c',
  'worker.c',
)
subdir('stream')
subdir('tls')
subdir('verify')
