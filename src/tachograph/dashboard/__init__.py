"""The views for a browser: the server of `tacho ui`, and the file of `tacho report`."""
