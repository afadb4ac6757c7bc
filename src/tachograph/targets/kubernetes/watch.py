"""A list of objects that keeps itself up to date."""

from __future__ import annotations

import threading
import time

from tachograph.cluster.api import Api, ApiError, Object

_RETRY_SECONDS = 1


class Watch:
    """The objects that match a query. It resumes after a dropped connection, and lists afresh after a 410."""

    def __init__(self, api: Api, path: str, query: dict[str, str], closed: threading.Event) -> None:
        self._api, self._path, self._query, self._closed = api, path, query, closed
        self._present: dict[str, Object] = {}
        self._version: str | None = None
        self.departed: dict[str, Object] = {}  # by uid, as they were last seen
        self.error: ApiError | None = None  # while it is out of touch
        self._list()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def items(self) -> list[Object]:
        return list(self._present.values())

    def _run(self) -> None:
        while not self._closed.is_set():
            began = time.monotonic()
            try:
                if self._version is None:
                    self._list()
                elif self.error:  # a watch may stay silent, and so cannot show that the server is back
                    self._api.get(self._path, limit=1, **self._query)
                self.error = None
                self._follow()
            except ApiError as error:
                if error.status == 410:
                    self._version = None
                else:
                    self.error = error
            except ValueError:  # the connection dropped in the middle of an event
                pass
            self._closed.wait(began + _RETRY_SECONDS - time.monotonic())

    def _list(self) -> None:
        listing = self._api.get(self._path, **self._query)
        present = {item["metadata"]["uid"]: item for item in listing["items"]}
        self.departed |= {uid: item for uid, item in self._present.items() if uid not in present}
        self._present, self._version = present, listing["metadata"]["resourceVersion"]

    def _follow(self) -> None:
        assert self._version
        for event in self._api.watch(self._path, self._version, allowWatchBookmarks=True, **self._query):
            item, metadata = event["object"], event["object"]["metadata"]
            if event["type"] == "DELETED":
                self.departed[metadata["uid"]] = item
                self._present.pop(metadata["uid"], None)
            elif event["type"] != "BOOKMARK":
                self._present[metadata["uid"]] = item
            self._version = metadata["resourceVersion"]
            if self._closed.is_set():
                return
