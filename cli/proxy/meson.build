command_sources += files(
  'allow.c', 'command.c', 'connect.c', 'endpoint.c', 'handover.c', 'link.c', 'listener.c', 'log.c',
  'owner.c', 'probe.c', 'route.c', 'serve.c', 'settings.c', 'signals.c', 'stdio-relay.c',
  'steps.c', 'target.c', 'tunnel.c',
)
command_deps += [channel_dep, threads]
