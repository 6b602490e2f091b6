"""Turn a job's request into the forms that Fluxion tries. Nothing here talks to Flux."""
