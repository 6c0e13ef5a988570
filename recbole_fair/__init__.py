"""Fair recommendation on RecBole.

The names in `__init__.pyi` are imported on first use, so that reranking arrays loads neither RecBole nor a
plotting library.
"""

import lazy_loader

from recbole_fair.threads import wait_briefly

__version__ = "0.3.0"

wait_briefly()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
