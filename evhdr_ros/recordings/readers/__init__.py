"""One reader for each entry of `formats.FORMATS`, and the modules that readers share."""
