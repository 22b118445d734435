"""Takes a log apart by its structure. No logger is known by name."""
