"""What Flux loads through the files in etc/: ingest, the broker module and the rc1 tasks."""
