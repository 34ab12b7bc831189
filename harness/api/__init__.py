"""The Python API. It takes the command line's options as keywords, and returns DataFrames."""
