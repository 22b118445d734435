"""The option of the commands that can spread their work."""

import click

option = click.option(
    "--cluster", metavar="ADDRESS", help="Spread the work over this Dask scheduler's workers: tcp://HOST:8786."
)
