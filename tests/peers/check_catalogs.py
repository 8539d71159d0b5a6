"""Checks the shell against real S3, REST, Hive and Glue servers, and its own REST catalog against real clients."""

from stage import run_scenarios

if __name__ == "__main__":
    run_scenarios(__doc__, "catalog", ("rest", "rest_client", "metastores", "s3", "serve"))
