"""The hook inside the user's program: records each compile, and stands in for a missing GPU."""
