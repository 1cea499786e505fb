command_sources += files(
  'address.c', 'connect.c', 'handover.c', 'link.c', 'options.c', 'serve.c', 'tunnel.c',
)
command_deps += [channel_dep, threads]
