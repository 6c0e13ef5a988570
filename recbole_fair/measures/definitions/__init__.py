"""The built-in metrics. Every module here is imported, so a new metric needs only a file of its own."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
