"""The fork server: runs one compile at a time in a traced child, and reports how it ended."""
