"""The sources of data. `probe_runner.make_probes` lists them."""
