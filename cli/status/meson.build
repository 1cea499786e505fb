status_sources = files(
  'calls.c', 'disconnect.c', 'metrics.c', 'selection.c', 'show-json.c', 'show-table.c', 'status.c',
  'survey.c', 'words.c',
)
