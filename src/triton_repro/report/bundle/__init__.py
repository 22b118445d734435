"""repro.zip as a file: reading it safely, and writing it whole."""
