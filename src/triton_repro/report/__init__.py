"""What goes into a bundle: the manifest, and the files that people read."""
