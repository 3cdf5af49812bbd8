"""The group of commands, and how a run begins and ends."""

import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from typing import NoReturn

import click
import platformdirs

from jaxtree.cli import classify, convert, fit, info, kernel, queries
from jaxtree.cli.output import one_line, warn
from jaxtree.errors import JaxtreeError

INTERRUPTED = 128 + signal.SIGINT


@click.group(
    commands=[
        fit.fit,
        queries.score,
        queries.decode,
        queries.patterns,
        kernel.kernel,
        classify.classify,
        info.info,
        convert.convert,
        convert.glycans,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="jaxtree")
def jaxtree() -> None:
    """Learn from labeled trees.

    FILE is a file of trees, a compressed file, a folder, a table with --column, or - for standard
    input. Results go to standard output as TSV.

    \b
    Examples:
      jaxtree glycans N -o n.iupac
      jaxtree fit n.iupac --states 10 -o n.model
      jaxtree score n.model n.iupac
      jaxtree patterns n.model n.iupac --plot patterns.png
    """


def main() -> NoReturn:
    """Run the command that the process was started with, and exit."""
    # A KeyboardInterrupt would wait for worker threads, or be swallowed by JAX's collector hook.
    signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    _keep_compiled_code()
    # Searching JAX's modules for garbage, as they load and again at exit, is much of a short run.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command and give its exit status. A user's mistake is one line on standard error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)
            return jaxtree.main(arguments, "jaxtree", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except click.Abort:
        return INTERRUPTED
    except MemoryError:
        return _fail("out of memory; try fewer trees or fewer states")
    except (JaxtreeError, ImportError, OSError) as error:
        return _fail(error)


def _fail(message: object, status: int = 1) -> int:
    click.echo(f"jaxtree: error: {one_line(message)}", err=True)
    return status


def _keep_compiled_code() -> None:
    """Point JAX at the user's cache folder, unless the user has chosen another."""
    folder = platformdirs.user_cache_path("jaxtree", appauthor=False)
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK | os.X_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
