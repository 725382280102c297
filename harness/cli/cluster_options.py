"""The option that sends evaluations to a cluster."""

import click

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Judge on the Dask cluster at tcp://HOST:PORT or tls://HOST:PORT."
)
