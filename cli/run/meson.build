if is_variable('preload')
  command_sources += files('inspect.c', 'run.c')
endif
