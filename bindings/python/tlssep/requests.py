"""Puts requests on libtlssep."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import requests.adapters

from .http import SSLContext

if TYPE_CHECKING:
    from ._start import Keywords

__all__ = ["Adapter", "Session"]


class Adapter(requests.adapters.HTTPAdapter):
    """To mount on "https://". The keywords are options of TLS."""

    def __init__(self, max_retries: Any = 0, **options: Unpack[Keywords]) -> None:
        super().__init__(max_retries=max_retries)
        self._options = options

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """requests calls this with the pool of each request, also of one that uses a proxy."""
        if not verify:
            raise ValueError("tlssep always verifies the server: the policy says how")
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if verify is True:
            conn.ca_certs = None  # The policy's CAs take the place of certifi's.
        if not isinstance(conn.conn_kw.get("ssl_context"), SSLContext):
            conn.conn_kw["ssl_context"] = SSLContext(**self._options)


class Session(requests.Session):
    def __init__(self, **options: Unpack[Keywords]) -> None:
        super().__init__()
        self.mount("https://", Adapter(**options))
