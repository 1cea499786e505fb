decorator_sources += files(
  'lookups.c',
  'questions.c',
)
