"""`repro dump`: the IR before every pass, as files."""
