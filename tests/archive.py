"""A stand-in for DANDI's API and its storage, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import uuid4

from dandischema.consts import DANDI_SCHEMA_VERSION
from dandischema.digests.dandietag import PartGenerator

KEY, DANDISET, PAGE = "s3cret0key0of0the0tests", "000123", 2
WHEN = {"created": "2026-01-01T00:00:00Z", "modified": "2026-01-01T00:00:00Z"}


class Archive(ThreadingHTTPServer):
    """`faults` holds (pattern of 'METHOD path', status), each for one request. Status 0 drops the connection."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.api, self.assets, self.blobs, self.uploads, self.faults = f"{self.root}/api", {}, {}, {}, []
        self.calls, self.received, self.sent, self.ranges = [], 0, 0, True
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def handle_error(self, *_):
        """A client may hang up."""

    def contents(self):
        return {own["path"]: self.blobs[own["blob"]] for own in self.assets.values()}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.server.sent += len(data)
        self.wfile.write(data)

    def answer(self):
        url, own = urlsplit(self.path), self.server
        call, self.query = (
            f"{self.command} {url.path.removeprefix('/api').rstrip('/')}",
            dict(parse_qsl(url.query)),
        )
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        own.calls.append(call)
        if fault := next((fault for fault in own.faults if re.match(fault[0], call)), None):
            own.faults.remove(fault)
            self.close_connection = True
            return (
                self.reply({"detail": f"trouble with {self.headers['Authorization']}"}, fault[1])
                if fault[1]
                else None
            )
        guarded = call == "GET /auth/token" or (self.command != "GET" and url.path.startswith("/api"))
        if guarded and self.headers["Authorization"] != f"token {KEY}":
            return self.reply({"detail": f"Invalid {self.headers['Authorization']}"}, 401)
        for pattern, action in ROUTES.items():
            if found := re.fullmatch(pattern, call):
                return action(self, *found.groups())
        return self.reply({"detail": "Not found."}, 404)

    do_GET = do_POST = do_PUT = answer

    def info(self):
        versions = {
            "version": "1.0.0",
            "schema_version": DANDI_SCHEMA_VERSION,
            "allowed_schema_versions": [DANDI_SCHEMA_VERSION],
        }
        self.reply(
            versions
            | {
                "cli-minimal-version": "0.60.0",
                "cli-bad-versions": [],
                "services": {"api": {"url": self.server.api}},
            }
        )

    def version(self):
        return {
            "version": "draft",
            "name": "Test",
            "asset_count": len(self.server.assets),
            "size": 0,
            "status": "Valid",
        } | WHEN

    def dandiset(self):
        facts = {
            "identifier": DANDISET,
            "contact_person": "",
            "embargo_status": "OPEN",
            "most_recent_published_version": None,
        }
        self.reply(facts | WHEN | {"draft_version": self.version()})

    def listing(self):
        rows = [
            own for own in self.server.assets.values() if own["path"].startswith(self.query.get("path", ""))
        ]
        page = int(self.query.get("page", 1))
        following = (
            f"{self.server.root}{urlsplit(self.path).path}?{urlencode(self.query | {'page': page + 1})}"
        )
        results = [
            {name: value for name, value in own.items() if name != "metadata"}
            for own in rows[(page - 1) * PAGE : page * PAGE]
        ]
        self.reply(
            {"count": len(rows), "next": following if page * PAGE < len(rows) else None, "results": results}
        )

    def initialize(self):
        wanted, name = json.loads(self.body), str(uuid4())
        if (digest := wanted["digest"]["value"]) in self.server.blobs:
            return self.reply({}, 409, Location=digest)
        self.server.uploads[name] = {}
        parts = PartGenerator.for_file_size(wanted["contentSize"])
        listed = [
            {
                "part_number": p.number,
                "size": p.size,
                "upload_url": f"{self.server.root}/storage/{name}/{p.number}",
            }
            for p in parts
        ]
        return self.reply({"upload_id": name, "parts": listed})

    def part(self, name, number):
        self.server.uploads[name][int(number)] = self.body
        self.server.received += len(self.body)
        self.reply(b"", ETag=f'"{hashlib.md5(self.body).hexdigest()}"')

    def store(self, name):
        parts = [data for _, data in sorted(self.server.uploads[name].items())]
        digest = (
            f"{hashlib.md5(b''.join(hashlib.md5(data).digest() for data in parts)).hexdigest()}-{len(parts)}"
        )
        self.server.blobs[digest] = b"".join(parts)
        return digest

    def asset(self, replaced=None):
        given, name = json.loads(self.body), str(uuid4())
        self.server.assets.pop(replaced, None)
        metadata = given["metadata"] | {"identifier": name, "digest": {"dandi:dandi-etag": given["blob_id"]}}
        metadata["contentUrl"] = [f"{self.server.api}/assets/{name}/download/"]
        facts = {
            "asset_id": name,
            "blob": given["blob_id"],
            "path": metadata["path"],
            "size": len(self.server.blobs[given["blob_id"]]),
        }
        self.server.assets[name] = facts | WHEN | {"metadata": metadata}
        self.reply(self.server.assets[name])

    def blob(self, name):
        data, span = (
            self.server.blobs[name],
            re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")),
        )
        if not (span and self.server.ranges):
            return self.reply(data)
        part, first = data[int(span[1]) : int(span[2] or len(data)) + 1], int(span[1])
        return self.reply(
            part,
            206,
            Content_Range=f"bytes {first}-{first + len(part) - 1}/{len(data)}",
            ETag=f'"{id(data)}"',
        )


DRAFT = f"/dandisets/{DANDISET}/versions/draft"
ROUTES = {
    "GET /info": Handler.info,
    "GET /auth/token": lambda h: h.reply(KEY),
    f"GET /dandisets/{DANDISET}": Handler.dandiset,
    f"GET {DRAFT}": lambda h: h.reply({"identifier": f"DANDI:{DANDISET}", "name": "Test"}),
    f"GET {DRAFT}/info": lambda h: h.reply(h.version()),
    f"GET {DRAFT}/assets": Handler.listing,
    f"GET (?:{DRAFT})?/assets/([^/]+)": lambda h, name: h.reply(h.server.assets[name]["metadata"]),
    f"GET (?:{DRAFT})?/assets/([^/]+)/info": lambda h, name: h.reply(h.server.assets[name]),
    f"GET (?:{DRAFT})?/assets/([^/]+)/download": lambda h, name: h.reply(
        b"", 302, Location=f"{h.server.root}/blobs/{h.server.assets[name]['blob']}"
    ),
    "GET /blobs/(.+)": Handler.blob,
    "POST /uploads/initialize": Handler.initialize,
    r"PUT /storage/(.+)/(\d+)": Handler.part,
    "POST /uploads/(.+)/complete": lambda h, name: h.reply(
        {"complete_url": f"{h.server.root}/storage/{name}", "body": "<Complete/>"}
    ),
    "POST /storage/(.+)": lambda h, name: h.reply(f"<Result><ETag>{h.store(name)}</ETag></Result>".encode()),
    "POST /uploads/(.+)/validate": lambda h, name: h.reply({"blob_id": h.store(name)}),
    f"POST {DRAFT}/assets": Handler.asset,
    f"PUT (?:{DRAFT})?/assets/([^/]+)": Handler.asset,
}
