"""The group of commands, and how a run begins and ends."""

import gc
import os
import re
import signal
import sys
import warnings
from contextlib import suppress
from typing import NoReturn

import click

import jaxtree as jt
from jaxtree.cli import convert, fit, info, kernel, motifs, predict, queries, sample
from jaxtree.cli.output import tell, warn
from jaxtree.errors import JaxtreeError
from jaxtree.files import discard_unfinished

INTERRUPTED = 128 + signal.SIGINT
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)


@click.group(
    commands=[
        fit.fit,
        queries.score,
        queries.decode,
        queries.patterns,
        sample.sample,
        kernel.kernel,
        predict.classify,
        predict.regress,
        predict.predict,
        motifs.motifs,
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
    context = click.get_current_context()
    if context.obj and context.invoked_subcommand not in ("info", "convert", "glycans"):
        jt.cache_compiled_code()


def main() -> NoReturn:
    """Run the command that the process was started with, and exit."""
    signal.signal(signal.SIGINT, _stop_at_once)
    # Searching JAX's modules for garbage, as they load and again at exit, is much of a short run.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:], keep_compiled_code=True)
    gc.freeze()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python would flush again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def run(arguments: list[str], *, keep_compiled_code: bool = False) -> int:
    """Run one command and give its exit status. A user's mistake is one line on standard error."""
    _replace_closed_streams()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)
            status = jaxtree.main(
                arguments, "jaxtree", standalone_mode=False, obj=keep_compiled_code
            )
            return status or 0
    except click.exceptions.NoArgsIsHelpError as error:
        with suppress(OSError):
            error.show()
        return error.exit_code
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except click.Abort:
        return INTERRUPTED
    except (JaxtreeError, ImportError, OSError) as error:
        return _fail(error)
    except (MemoryError, RuntimeError, ValueError) as error:
        # XLA has no class of error for this.
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            return _fail("out of memory; try fewer trees or fewer states")
        raise


def _fail(message: object, status: int = 1) -> int:
    tell(f"jaxtree: error: {message}")
    return status


def _stop_at_once(*_: object) -> NoReturn:
    # A KeyboardInterrupt would wait for worker threads, or be swallowed by JAX's collector hook.
    discard_unfinished()
    os._exit(INTERRUPTED)


def _replace_closed_streams() -> None:
    """Make a closed input or output fail when it is used, and drop messages if nobody wants them.

    The null device, opened the wrong way round, does that. It also takes the closed stream's
    number, which would otherwise go to one of our files, along with whatever XLA logs.
    """
    for name, mode, access in [
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ]:
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, closefd=False))
