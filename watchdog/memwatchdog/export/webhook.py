"""Posts JSON to the user's webhook. Its URL and headers are secrets, and are never quoted."""

import json
import logging
from collections.abc import Mapping

_RETRIES = 5
_TIMEOUT_S = 10.0


def post(url: str, headers: Mapping[str, str], document: object) -> str | None:
    """Return None once delivered, or why it was given up. Blocks for up to two minutes."""
    import urllib3  # 2 MiB that a daemon without a webhook need not hold.

    logging.getLogger("urllib3").propagate = False  # Its retry warnings name the URL.
    retry = urllib3.Retry(
        total=_RETRIES,
        redirect=False,
        allowed_methods={"POST"},
        status_forcelist={408, 429, 500, 502, 503, 504},
        backoff_factor=0.5,
        respect_retry_after_header=False,  # A receiver must not be able to park us for a day.
        raise_on_status=False,
    )
    try:
        with urllib3.PoolManager(retries=retry, timeout=_TIMEOUT_S) as pool:
            response = pool.request(
                "POST",
                url,
                body=json.dumps(document),
                headers={"Content-Type": "application/json", **headers},
                redirect=False,
                preload_content=False,  # The answer's body is not wanted, whatever its size.
            )
            response.close()
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        return type(getattr(error, "reason", None) or error).__name__
    return None if response.status < 300 else f"HTTP status {response.status}"
