"""One reader for each kind of file. Each is a `source.Source`, and `table.open_table` picks among them."""
