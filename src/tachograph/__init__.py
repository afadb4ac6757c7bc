"""Run an ML job, record what it uses, and learn why it died or crawled."""

__version__ = "0.1.0"
