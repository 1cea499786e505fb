command_sources += files('connect.c')
