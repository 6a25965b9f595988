"""The declared tables, a module for each feature. All are prefixed, so they can share a database with yours."""

import importlib
import pkgutil

from sqlalchemy import MetaData

from perdure.db.columns import metadata


def declared() -> MetaData:
    """Every table of every module here."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return metadata
