"""One source of data a file. `recorder.probe_list` lists them."""
