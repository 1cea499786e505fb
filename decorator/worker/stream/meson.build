decorator_sources += files(
  'connection.c',
  'ending.c',
  'feed_transport.c',
  'lane.c',
  'phase.c',
  'relay_transport.c',
  'ring_transport.c',
  'room.c',
  'traffic.c',
  'transfer.c',
  'turn.c',
  'wire.c',
)
