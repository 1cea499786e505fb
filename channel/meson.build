channel_sources = files(
  'address.c', 'codec.c', 'dialer.c', 'error.c', 'file.c', 'host.c', 'limiter.c', 'message.c',
  'reference.c', 'requests.c', 'ring.c', 'signing.c', 'socket.c', 'spin.c', 'start.c', 'stat.c',
)
channel_dep = declare_dependency(
  link_with: static_library('channel', channel_sources, include_directories: includes,
                            gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: includes,
)
