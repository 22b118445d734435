"""The hook for `repro scan`: compiles are noted and put off, so that none can end the program or hold it up."""
