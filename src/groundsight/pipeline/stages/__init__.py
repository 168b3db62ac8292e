"""One module per stage. `pipeline.graph` declares their inputs, outputs and options."""
