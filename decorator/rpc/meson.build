decorator_sources += files(
  'questions.c',
)
