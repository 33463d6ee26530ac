"""Records in, rows out: validation, compilation and quantisation happen here, once."""
