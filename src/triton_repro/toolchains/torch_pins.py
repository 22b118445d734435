"""Finds the Triton that a torch requires: in the installed torch, in the stored table, or in pip's index.

A wheel of torch takes up to 1 GB, so only the metadata that an index keeps beside it is read.
"""

from __future__ import annotations

import base64
import contextlib
import email
import html
import http.client
import importlib.metadata
import os
import re
import ssl
import urllib.request
from collections.abc import Iterator, Mapping
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.version import InvalidVersion, Version

from triton_repro.model.torch_pins import TorchPin, means, pin_in, stored_pin
from triton_repro.system.network import is_offline
from triton_repro.toolchains.pip import describe_interpreter, pip_settings

_DEFAULT_INDEX = "https://pypi.org/simple"
_LINK = re.compile(r"""href=["']([^"']+)""")
_LINUX_WHEEL = re.compile(r"torch-(?P<version>[^-]+)-(?=.*linux).*x86_64\.whl")  # the others need no Triton
_SECONDS = 10
_MOST_BYTES = 16 << 20
_BUILDS_TRIED = 4  # an index may list a CPU build of the version first, which has no pin


def find_pin(torch: Version, python: str) -> TorchPin | None:
    """Return what this torch requires of Triton, or None if nothing tells."""
    pin = _installed_pin(torch, python) or stored_pin(torch)
    if pin or is_offline():
        return pin
    return next(_listed_pins(torch, pip_settings(python)), None)


def unknown_pin(torch: str) -> str:
    """Say that `find_pin` found nothing."""
    return f"It is not known which Triton torch {torch} requires: no metadata of it was found that names one."


def _installed_pin(asked: Version, python: str) -> TorchPin | None:
    for found in importlib.metadata.distributions(name="torch", path=describe_interpreter(python).path):
        with contextlib.suppress(InvalidVersion, TypeError):  # damaged metadata
            if means(asked, Version(found.version)):
                return pin_in(found.version, found.requires or ())
    return None


def _listed_pins(asked: Version, settings: Mapping[str, str]) -> Iterator[TorchPin]:
    """Yield the pins that pip's indexes give, the newest torch of each index first."""
    if settings.get("no-index", "0").lower() in ("1", "true", "yes", "on"):
        return
    for url in [settings.get("index-url", _DEFAULT_INDEX), *settings.get("extra-index-url", "").split()]:
        index = _Index(url, settings)
        wheels = index.wheels_of_torch()
        fitting = sorted((version for version in wheels if means(asked, version)), reverse=True)
        for version in fitting[:_BUILDS_TRIED]:
            metadata = email.message_from_string(index.read(f"{wheels[version]}.metadata"))
            if pin := pin_in(str(version), metadata.get_all("Requires-Dist", [])):
                yield pin


class _Index:
    """One of pip's indexes, read with pip's certificate, and with the login in its URL."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        self._url = url
        self._certificate = settings.get("cert")

    def wheels_of_torch(self) -> dict[Version, str]:
        """Return the URL of one Linux wheel for each version."""
        page = f"{self._url.rstrip('/')}/torch/"
        wheels = {}
        for link in _LINK.findall(self.read(page)):
            with contextlib.suppress(ValueError):  # no URL, or no version
                url = urldefrag(urljoin(page, html.unescape(link))).url
                if named := _LINUX_WHEEL.fullmatch(unquote(url.rpartition("/")[2])):
                    wheels[Version(named["version"])] = url
        return wheels

    def read(self, url: str) -> str:
        """Return the text at a URL, or nothing if it is not to be had."""
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https"):
                return ""
            login, _, host = parts.netloc.rpartition("@")
            request = urllib.request.Request(parts._replace(netloc=host).geturl())
            if login:
                request.add_unredirected_header("Authorization", _basic(login))
            with urllib.request.urlopen(request, timeout=_SECONDS, context=self._trust()) as response:
                return str(response.read(_MOST_BYTES).decode(errors="replace"))
        except (OSError, ValueError, http.client.HTTPException):
            return ""

    def _trust(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cafile=os.path.expanduser(self._certificate)) if self._certificate else None


def _basic(login: str) -> str:
    user, _, password = login.partition(":")
    return "Basic " + base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
