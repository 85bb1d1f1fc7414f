import http.client
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def run_server(command, config):
    environment = os.environ | {"ANALYZER_CONF_FILE": str(config), "PORT": "0"}
    environment |= {"REGEX_TIMEOUT_SECONDS": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", *command], env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            addresses = (re.search(r"http://(127\.0\.0\.1):(\d+)", line) for line in server.stderr)
            host, port = next(filter(None, addresses)).groups()

            def send_request(path, body=None, headers=None):
                connection = http.client.HTTPConnection(host, int(port), timeout=120)
                data = body if isinstance(body, bytes | None) else json.dumps(body)
                connection.request("GET" if body is None else "POST", path, data, headers or {})
                response = connection.getresponse()
                content = response.read().decode()
                connection.close()
                return response.status, json.loads(content) if "json" in response.headers[
                    "Content-Type"
                ] else content

            send_request.url = f"http://{host}:{port}"
            yield send_request
        finally:
            server.terminate()
