"""One source of data a file. `sampler.make_probes` lists them."""
