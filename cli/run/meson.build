if is_variable('preload')
  command_sources += files('built-in.c', 'run.c')
  command_deps += inspection_dep
endif
