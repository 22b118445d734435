"""Makes and reads bundles, and words what they hold.

A bundle is made in three steps: `contents_of` gathers the facts, `redact` takes out what is private, and
`bundle_files` turns the rest into files.
"""
