if is_variable('preload')
  command_sources += files('head-start.c', 'inspect.c', 'run.c')
endif
