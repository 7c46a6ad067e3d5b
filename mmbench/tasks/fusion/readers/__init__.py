"""A reader has `find(data)`, which names the files that it needs, and `read(files, writer)`, which returns `About`."""
