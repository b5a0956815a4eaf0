"""Logs go to standard error, and never hold a key, a prompt or an answer."""

import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict, WrappedLogger


def configure_logging() -> None:
    is_terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _describe_exception,
            structlog.dev.ConsoleRenderer() if is_terminal else structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),  # one write a line, so workers' lines never mix
    )
    logging.basicConfig(handlers=[_LibraryLogs()], level=logging.WARNING, force=True)


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Only the template's first line is kept: its arguments, and asyncio's context, can quote a request."""
        event = str(record.msg).partition("\n")[0]
        structlog.get_logger().log(record.levelno, "%s", event, logger=record.name, exc_info=record.exc_info)


def _describe_exception(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    """An exception's text can quote anything that the code had in hand, so only its type and place are logged."""
    info = event.pop("exc_info", None)
    error = (
        info[1] if isinstance(info, tuple) else info if isinstance(info, BaseException) else info and sys.exception()
    )
    if error:
        event["error"] = type(error).__name__
        event["at"] = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    return event
