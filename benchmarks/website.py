"""nginx as a site with files of known sizes, reached in the clear and over TLS, by HTTP/1.1 and HTTP/2."""

import json
import random
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from harness import ECHO_MODULE, SERVER_CORE, free_port, need, nginx


class Protocol(Enum):
    HTTP1 = "HTTP/1.1"
    TLS = "HTTP/1.1, TLS"
    HTTP2 = "HTTP/2"
    HTTP2_TLS = "HTTP/2, TLS"

    @property
    def is_http2(self) -> bool:
        return self in (Protocol.HTTP2, Protocol.HTTP2_TLS)

    @property
    def is_secure(self) -> bool:
        return self in (Protocol.TLS, Protocol.HTTP2_TLS)


@dataclass
class Site:
    """Serves whatever is put under `root`. `/upload` reads a body, and requests to `/logged` are stamped in `log`.

    `/100` and `/1000` give that many bytes from memory, which costs nginx least.
    """

    root: Path
    certificate: Path
    log: Path
    urls: dict[Protocol, str]

    def document(self, size: int) -> Path:
        """JSON of about this size, which compresses as a real listing does."""
        draw = random.Random(size)
        words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(3, 9))) for _ in range(300)]
        items = [{"id": draw.randint(10**5, 10**6), "title": " ".join(draw.choices(words, k=4))} for _ in range(size)]
        path = self.root / f"{size}.json"
        path.write_text(json.dumps({"items": items[: size // 54], "success": True}).ljust(size))
        return path


def show_size(size: int) -> str:
    return f"{size // 10**6} MB" if size >= 10**6 else f"{size // 1000} kB" if size >= 1000 else f"{size} B"


@contextmanager
def site(pin: Sequence[str] = SERVER_CORE) -> Iterator[Site]:
    need("openssl")
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        # nginx's worker is another user.
        root.chmod(0o755)
        certificate, key, log = root / "certificate.pem", root / "key.pem", root / "arrivals.log"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost"
        request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        subprocess.run(
            ["openssl", *request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
        tls, http2, http2_tls = free_port(), free_port(), free_port()
        server = f"""
            listen 127.0.0.1:{tls} ssl backlog=4096; listen 127.0.0.1:{http2} http2; listen 127.0.0.1:{http2_tls} ssl http2;
            ssl_certificate {certificate}; ssl_certificate_key {key}; ssl_protocols TLSv1.3;
            root {root}; open_file_cache max=100; gzip_static on; types {{ text/event-stream sse; }}
            client_max_body_size 0; client_body_buffer_size 2m;
            location ~ \\.br$ {{ add_header content-encoding br; }}
            location = /100 {{ return 200 {"x" * 100}; }}
            location = /1000 {{ return 200 {"x" * 1000}; }}
            location /upload {{ echo_read_request_body; echo ok; }}
            location /logged {{ access_log {log} arrivals; return 200 ok; }}
            location /login {{ add_header set-cookie 'session=0123456789abcdef; Path=/'; return 200 '{{"token":"t0ken"}}'; }}"""
        with nginx(server, "log_format arrivals '$msec';", ECHO_MODULE, pin) as plain:
            urls = {
                Protocol.HTTP1: plain,
                Protocol.TLS: f"https://127.0.0.1:{tls}/",
                Protocol.HTTP2: f"http://127.0.0.1:{http2}/",
                Protocol.HTTP2_TLS: f"https://127.0.0.1:{http2_tls}/",
            }
            yield Site(root, certificate, log, urls)
