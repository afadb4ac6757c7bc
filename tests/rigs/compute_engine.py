"""Google's Compute Engine and OS Login APIs on loopback, for the real clients to talk to.

Its instances are real sshds, which it feeds their keys a little late, as the guest agent does.
"""

import hashlib
import json
import os
import re
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.rigs import sshd

PROJECT, ZONE, USER, ACCOUNT = "lab", "us-central1-a", "root", "ada@example.com"

_ZONAL = rf"/compute/v1/projects/{PROJECT}/zones/([^/]+)"
_INSTANCE = _ZONAL + "/instances/([^/]+)"
_ROUTES = {
    ("GET", rf"/compute/v1/projects/{PROJECT}"): "project",
    ("GET", rf"/compute/v1/projects/{PROJECT}/aggregated/instances"): "aggregated",
    ("GET", _ZONAL + "/instances"): "list",
    ("GET", _INSTANCE): "get",
    ("GET", _INSTANCE + "/getGuestAttributes"): "attributes",
    ("POST", _INSTANCE + "/setMetadata"): "set_metadata",
    ("POST", _INSTANCE + "/(start|resume)"): "start",
    ("GET", _ZONAL + "/operations"): "list_operations",
    ("POST", _ZONAL + "/operations/([^/]+)/wait"): "wait",
    ("POST", "/tokeninfo"): "token",
    ("POST", f"/v1/users/{ACCOUNT}:importSshPublicKey"): "import_key",
    ("GET", f"/v1/users/{ACCOUNT}/loginProfile"): "profile",
    ("DELETE", f"/v1/users/{ACCOUNT}/sshPublicKeys/([^/]+)"): "delete_key",
}
_STALE = "Supplied fingerprint does not match current metadata fingerprint."


class Refusal(Exception):
    """A status and a message."""


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, timezone(timedelta(hours=-8))).isoformat(timespec="milliseconds")


def _items(metadata):
    return [{"key": key, "value": value} for key, value in metadata.items()]


class Instance:
    def __init__(self, number, name, machine, zone=ZONE, status="RUNNING", labels=(), metadata=()):
        self.id, self.name, self.machine = 2**63 + number, name, machine
        self.zone, self.status, self.labels, self.metadata = zone, status, dict(labels), dict(metadata)
        self.internal_ip, self.external_ip = f"127.0.1.{number}", f"127.0.2.{number}"
        self.fingerprint, self.started_at = os.urandom(8).hex(), time.time() - 86400
        self.host_key = None  # as published in its guest attributes
        self.has_agent = True

    def as_json(self):
        access = [{"natIP": self.external_ip}] if self.external_ip else []
        return {
            "id": str(self.id),
            "name": self.name,
            "zone": f"https://www.googleapis.com/compute/v1/projects/{PROJECT}/zones/{self.zone}",
            "status": self.status,
            "labels": self.labels,
            "lastStartTimestamp": _stamp(self.started_at),
            "metadata": {"fingerprint": self.fingerprint, "items": _items(self.metadata)},
            "networkInterfaces": [
                {"networkIP": self.internal_ip},
                {"networkIP": "127.0.3.1", "accessConfigs": access},
            ],
        }


class Cloud:
    def __init__(self, tacho, endpoint):
        self.instances, self.project_metadata, self.login_keys = {}, {}, {}
        self.calls, self.stale_writes = [], 0
        self.refusals = {}  # by call: what its next requests get, None letting one through
        self.failures = {}  # likewise, for its next operations
        self.is_frozen = False  # operations do not finish
        self.env = {"TACHO_GCE_EMULATOR": endpoint, "NO_GCE_CHECK": "true", "no_proxy": "127.0.0.1"}
        tacho.env |= self.env
        self._tacho, self._numbers, self._lock = tacho, count(1), threading.RLock()
        self._operations, self._pending, self._seen_keys = {}, [], {}

    def add(self, name, machine=None, **settings):
        instance = self.instances[name] = Instance(next(self._numbers), name, machine, **settings)
        if machine:
            machine.authorized_keys.write_text("")
            self._tacho.other_homes.append(machine.home / "hosted")
            with sshd.configure_client(self._tacho).open("a") as config:
                config.write(f"Host {instance.internal_ip} {instance.external_ip}\n")
                config.write(f"HostName 127.0.0.1\nPort {machine.link.port}\n")
        return instance

    def url(self, name, *options):
        return f"gce://{PROJECT}/{self.instances[name].zone}/{name}?" + "&".join([f"user={USER}", *options])

    def log(self, instance, kind, seconds_from_now=0, user="system"):
        """An operation that somebody else made."""
        with self._lock:
            name = f"operation-{next(self._numbers)}"
            self._operations[name] = {
                "name": name,
                "operationType": kind,
                "targetId": str(instance.id),
                "insertTime": _stamp(time.time() + seconds_from_now),
                "status": "DONE",
                "user": user,
            }
            return self._operations[name]

    def answer(self, method, url, body):
        parts = urlsplit(url)
        for (verb, pattern), name in _ROUTES.items():
            if verb == method and (found := re.fullmatch(pattern, unquote(parts.path))):
                if name == "wait":
                    time.sleep(0.03)  # and then it may well be unfinished
                with self._lock:
                    self.calls.append(name)
                    if self.refusals.get(name) and (refusal := self.refusals[name].pop(0)):
                        raise Refusal(*refusal)
                    query = dict(parse_qsl(parts.query))
                    return json.dumps(getattr(self, f"_{name}")(*found.groups(), query=query, body=body))
        self.calls.append(f"unknown: {method} {url}")
        raise Refusal(404, "The resource was not found")

    def tick(self):
        with self._lock:
            while self._pending and not self.is_frozen and self._pending[0][0] < time.time():
                _, operation, effect, failure = self._pending.pop(0)
                try:
                    if failure:
                        raise Refusal(*failure)
                    effect()
                except Refusal as refusal:
                    operation["httpErrorStatusCode"], message = refusal.args
                    operation["error"] = {"errors": [{"code": "FAILED", "message": message}]}
                operation["status"] = "DONE"
            for instance in list(self.instances.values()):
                if instance.machine and instance.has_agent:
                    self._be_guest_agent(instance)

    def _be_guest_agent(self, instance):
        now = time.time()
        if (self.project_metadata | instance.metadata).get("enable-oslogin", "").lower() == "true":
            keys = [it["key"] for it in self.login_keys.values() if int(it["expirationTimeUsec"]) > now * 1e6]
        else:
            keys = []
            for line in instance.metadata.get("ssh-keys", "").split("\n"):
                if found := re.fullmatch(rf"{USER}:(\S+ \S+) google-ssh (.*)", line):
                    with suppress(ValueError):
                        expiry = datetime.strptime(json.loads(found[2])["expireOn"], "%Y-%m-%dT%H:%M:%S%z")
                        keys += [found[1]] * (expiry.timestamp() > now)
        text = "".join(f"{key}\n" for key in keys if now - self._seen_keys.setdefault(key, now) > 0.1)
        if instance.machine.authorized_keys.read_text() != text:
            draft = instance.machine.folder / "keys.draft"
            draft.write_text(text)
            draft.replace(instance.machine.authorized_keys)

    def _find(self, zone, name):
        if name not in self.instances or self.instances[name].zone != zone:
            raise Refusal(
                404, f"The resource 'projects/{PROJECT}/zones/{zone}/instances/{name}' was not found"
            )
        return self.instances[name]

    def _begin(self, instance, kind, effect):
        operation = self.log(instance, kind, user=ACCOUNT)
        operation["status"] = "RUNNING"
        failure = self.failures[kind].pop(0) if self.failures.get(kind) else None
        self._pending.append((time.time() + 0.05, operation, effect, failure))
        return operation

    def _project(self, **_):
        return {"name": PROJECT, "commonInstanceMetadata": {"items": _items(self.project_metadata)}}

    def _get(self, zone, name, **_):
        return self._find(zone, name).as_json()

    def _list(self, zone, query, **_):
        """One to a page."""
        found = [it.as_json() for it in self._labelled(query) if it.zone == zone]
        at = int(query.get("pageToken", 0))
        return {"items": found[at : at + 1], "nextPageToken": str(at + 1) if found[at + 1 :] else ""}

    def _aggregated(self, query, **_):
        zones = {"zones/elsewhere": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for it in self._labelled(query):
            zones.setdefault(f"zones/{it.zone}", {"instances": []})["instances"].append(it.as_json())
        return {"items": zones}

    def _labelled(self, query):
        wanted = re.findall(r'\(labels\.([\w-]+) = "(.*?)"\)', query["filter"])
        return [it for it in self.instances.values() if set(wanted) <= it.labels.items()]

    def _attributes(self, zone, name, query, **_):
        key = self._find(zone, name).host_key
        if not key or query["queryPath"] != "hostkeys/":
            raise Refusal(404, "The resource 'hostkeys/' of type 'Guest Attribute' was not found.")
        kind, value = key.split()[:2]
        return {"queryValue": {"items": [{"namespace": "hostkeys", "key": kind, "value": value}]}}

    def _set_metadata(self, zone, name, body, **_):
        instance, given = self._find(zone, name), json.loads(body)

        def check():
            if given.get("fingerprint") != instance.fingerprint:
                self.stale_writes += 1
                raise Refusal(412, _STALE)

        def apply():
            check()
            instance.metadata = {item["key"]: item["value"] for item in given.get("items", ())}
            instance.fingerprint = os.urandom(8).hex()

        check()
        return self._begin(instance, "setMetadata", apply)

    def _start(self, zone, name, verb, **_):
        instance = self._find(zone, name)
        if (verb == "resume") != (instance.status == "SUSPENDED"):
            raise Refusal(400, f"Cannot {verb} an instance that is {instance.status}")
        return self._begin(
            instance, verb, lambda: vars(instance).update(status="RUNNING", started_at=time.time())
        )

    def _operations_of(self, target):
        return [it for it in reversed(self._operations.values()) if it["targetId"] == target]

    def _list_operations(self, zone, query, **_):
        return {"items": self._operations_of(re.fullmatch(r"targetId = (\d+)", query["filter"])[1])}

    def _wait(self, zone, name, **_):
        return self._operations[name]

    def _token(self, **_):
        return {"email": ACCOUNT}

    def _profile(self, **_):
        accounts = [{"username": "someone_else"}, {"username": USER, "primary": True}]
        return {"posixAccounts": accounts, "sshPublicKeys": self.login_keys}

    def _import_key(self, body, **_):
        entry = json.loads(body)
        self.login_keys[hashlib.sha256(entry["key"].encode()).hexdigest()] = entry
        return {"loginProfile": self._profile()}

    def _delete_key(self, fingerprint, **_):
        if self.login_keys.pop(fingerprint, None) is None:
            raise Refusal(404, "No such key")
        return {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        try:
            status, text = 200, self.server.cloud.answer(self.command, self.path, body)
        except Refusal as refusal:
            status, message = refusal.args
            text = json.dumps({"error": {"code": status, "message": message}})
        with suppress(OSError):  # some tests kill the caller
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(text.encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def service_actions(self):
        self.cloud.tick()


@contextmanager
def cloud(tacho):
    """Call it, and its clients, inside `network.loopback_only()`."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.cloud = Cloud(tacho, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.03,), daemon=True).start()
        try:
            yield server.cloud
        finally:
            server.shutdown()
        assert not [call for call in server.cloud.calls if call.startswith("unknown")]
