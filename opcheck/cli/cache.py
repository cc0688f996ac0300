"""`opcheck cache`."""

import click

from opcheck.cli.declare import as_command


@as_command
@click.argument("action", type=click.Choice(["show", "clear"], case_sensitive=False), default="show")
def command(action: str) -> None:
    """Show or clear the cache of built suites and compiled kernels."""
    from opcheck.support.cache import SECTIONS, cache_limit, cache_root, cached_files, clear_cache

    if action == "clear":
        freed, kept = clear_cache()
        print(f"freed {_megabytes(freed)} in {cache_root()}")
        if kept:
            print(f"kept {_megabytes(kept)} that a running command is using")
        return
    print(f"{cache_root()}  (OPCHECK_CACHE moves it)")
    for section in SECTIONS:
        files = cached_files(section)
        print(f"  {section:<8}{_megabytes(sum(file.size for file in files)):>12}  {len(files):,} files")
    print(f"  {'limit':<8}{_megabytes(cache_limit()):>12}  (OPCHECK_CACHE_MB sets it)")


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB"
