"""repro.zip as a file: reading it safely, bringing an old one up to date, and writing it whole."""
