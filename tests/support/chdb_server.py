"""Puts chdb, which is a current ClickHouse engine as a library, behind ClickHouse's HTTP interface."""

import gzip
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

from chdb import session

config_file = sys.argv[1].removeprefix("--config-file=")
config = ElementTree.parse(config_file)
engine = session.Session(f"{config.findtext('path')}data?config-file={config_file}")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        settings = dict(parse_qsl(urlsplit(self.path).query))
        sql = f"{settings.pop('query', '')}\n{body.decode()}"
        # This one is the HTTP interface's own.
        settings.pop("wait_end_of_query", None)
        try:
            for name, value in settings.items():
                engine.query(f"SET {name} = {value}")
            result = engine.query(sql, "TabSeparated")
            status, answer = 200, result.bytes() if result is not None else b""
        except Exception as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


HTTPServer(("127.0.0.1", int(config.findtext("http_port"))), Handler).serve_forever()
