"""A client for a named DANDI instance, and its key."""

import getpass
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from trialwise.errors import TrialwiseError, listing

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def check_instance(instance: str) -> None:
    from dandi.consts import known_instances

    parts = urlsplit(instance)
    if instance not in known_instances and not (
        parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
    ):
        raise TrialwiseError(
            f"Name the DANDI instance: one of {listing(known_instances)}, or an https address of its API."
        )


def _key(client: Any) -> str:
    """From the instance's variable, else the keyring, else typed unseen. DANDI_API_KEY goes to no other archive."""
    import keyring

    name = client.dandi_instance.name
    variables = [client.api_key_env_var, re.sub(r"\W", "_", client.api_key_env_var)]
    variables += ["DANDI_API_KEY"] * (urlsplit(client.api_url).hostname in _LOOPBACK)
    key = next(filter(None, map(os.environ.get, variables)), None)
    with suppress(keyring.errors.KeyringError):
        key = key or keyring.get_password(f"dandi-api-{name}", "key")
    key = (
        key or (getpass.getpass(f"API key for {name}: ") if sys.stdin and sys.stdin.isatty() else "")
    ).strip()
    if not re.fullmatch(r"[!-~]+", key):
        raise TrialwiseError(
            f"There is no usable API key for {name}. Set {variables[-1]} to the one on your account's page."
        )
    return key


@contextmanager
def connected(instance: str) -> Iterator[Any]:
    """An authenticated client. Whatever fails inside comes out as a plain message without the key."""
    import requests
    from dandi.dandiapi import DandiAPIClient

    secrets: list[str] = []

    def hidden(text: object) -> str:
        return re.sub(r"\?\S+", "", str(text).replace(secrets[0], "[key]") if secrets else str(text))

    def hide(record: logging.LogRecord) -> bool:
        record.msg, record.args, record.exc_info = hidden(record.getMessage()), None, None
        return True

    logging.getLogger("dandi").addFilter(hide)
    try:
        with DandiAPIClient.for_dandi_instance(instance) as client:
            client.check_schema_version()
            secrets.append(_key(client))
            client.authenticate(secrets[0])
            yield client
    except TrialwiseError:
        raise
    except Exception as error:
        status = (
            error.response.status_code
            if isinstance(error, requests.HTTPError) and error.response is not None
            else 0
        )
        causes = {
            401: "refused the API key. Check that it is this instance's",
            403: "does not let this key change the dandiset",
        }
        cause = causes.get(status, f"failed ({hidden(error)}). Run the command again to send the rest")
        raise TrialwiseError(f"{instance} {cause}.") from None
    finally:
        logging.getLogger("dandi").removeFilter(hide)
