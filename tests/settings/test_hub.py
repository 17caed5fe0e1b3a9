"""A hub that refuses or is absent. The hub is a stand-in on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.program import finish, start


class GatedHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()


@pytest.mark.parametrize(("offline", "cause"), [("0", "is gated. Accept its terms"), ("1", "it is offline")])
def test_a_model_that_the_hub_does_not_give_is_refused_with_the_cause(offline, cause, tmp_path):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": offline}
        variables |= {"HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        status, _, errors = finish(start("--model_id", "lab/video-model", "--dry-run", env=os.environ | variables))
        hub.shutdown()
    assert (status, cause in errors, "Traceback" in errors) == (2, True, False)
