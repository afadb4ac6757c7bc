"""The API server, through the official client, in plain dictionaries.

The client's typed models take a second to import, and drop the fields that they do not know.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import urllib3
import yaml
from kubernetes import config
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.utils.quantity import parse_quantity

from tachograph.common.errors import TachoError

Object = dict[str, Any]

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 30
_WATCH_SECONDS = 300  # after which the server ends a watch, so that a dead one shows
_MAX_MESSAGE_LENGTH = 500


class ApiError(TachoError):
    """A failed request to the API server. `status` is the HTTP status, or None when no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


class Api:
    """A connection to one API server. Keyword arguments are the query, as it spells it: `dryRun="All"`."""

    def __init__(self, settings: Configuration) -> None:
        settings.retries = False  # the caller knows whether a request may be repeated
        settings.keep_alive = True
        self.client = ApiClient(settings)

    @classmethod
    def from_kubeconfig(cls, path: str | None = None, context: str | None = None) -> Api:
        settings = Configuration()
        try:
            config.load_kube_config(path, context, settings)  # type: ignore[no-untyped-call]
        except (config.ConfigException, yaml.YAMLError) as error:
            raise TachoError(f"cannot use the kubeconfig, so check `kubectl config view`: {error}") from None
        return cls(settings)

    @classmethod
    def from_pod(cls) -> Api:
        settings = Configuration()
        try:
            config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
        except config.ConfigException as error:
            raise TachoError(f"this is no pod with a service account: {error} Name a kubeconfig.") from None
        return cls(settings)

    def get(self, path: str, **query: Any) -> Object:
        return self._call("GET", path, None, query)

    def create(self, path: str, body: Object, **query: Any) -> Object:
        return self._call("POST", path, body, query)

    def replace(self, path: str, body: Object, **query: Any) -> Object:
        return self._call("PUT", path, body, query)

    def patch(self, path: str, body: Object, **query: Any) -> Object:
        return self._call("PATCH", path, body, query)

    def delete(self, path: str, **query: Any) -> Object:
        return self._call("DELETE", path, None, query)

    def watch(self, path: str, version: str, **query: Any) -> Iterator[Object]:
        """The events after a resource version, until the server ends the watch. Too old a one raises 410."""
        query |= {"watch": True, "resourceVersion": version, "timeoutSeconds": _WATCH_SECONDS}
        with self.stream(path, _WATCH_SECONDS + _ANSWER_SECONDS, **query) as lines:
            for line in lines:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["message"], event["object"]["code"])
                yield event

    @contextmanager
    def stream(self, path: str, silence: float | None, **query: Any) -> Iterator[urllib3.HTTPResponse]:
        """An answer to read as it comes, such as a log. It fails after `silence` seconds without a byte."""
        with self._request("GET", path, None, query, silence) as response:
            yield response

    def _call(self, method: str, path: str, body: Object | None, query: Object) -> Object:
        with self._request(method, path, body, query, _ANSWER_SECONDS) as response:
            answer: Object = json.loads(response.data)
            return answer

    @contextmanager
    def _request(
        self, method: str, path: str, body: Object | None, query: Object, silence: float | None
    ) -> Iterator[urllib3.HTTPResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self.client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = self.client.call_api(*request, _request_timeout=(_CONNECT_SECONDS, silence)).response
            with response:
                if response.status >= 300:
                    raise ApiError(_message(response.data), response.status)
                yield response
        except (urllib3.exceptions.HTTPError, ApiException) as error:
            cause = error.reason if isinstance(error, ApiException) else error.__cause__ or error
            host = self.client.configuration.host
            raise ApiError(f"no answer from the API server at {host}: {cause}") from None


def amount_of(quantity: str) -> int:
    return int(parse_quantity(quantity))  # type: ignore[no-untyped-call]


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):  # a proxy's page, and no Status
        return body.decode(errors="replace").strip()[:_MAX_MESSAGE_LENGTH]
