"""The real `huggingface_hub` changes nothing in a bucket. The Hub is a mock on 127.0.0.1."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SCRIPT = """
import huggingface_hub as hub

files = hub.HfFileSystem()
bucket = hub.create_bucket("me/work", exist_ok=True)
hub.batch_bucket_files("me/work", add=[(b"new", "last.pt")], delete=["best.pt"])
hub.sync_bucket("out", "hf://buckets/me/work/run", delete=True)
hub.HfApi().sync_bucket(source="out", dest=f"hf://buckets/{bucket.bucket_id}")
with files.open("hf://buckets/me/work/log.txt", "w") as log:
    log.write("step 1")
files.rm("hf://buckets/me/work/best.pt")
hub.copy_files("hf://buckets/me/work/best.pt", "hf://buckets/me/work/old.pt")
hub.update_bucket_settings("me/work", private=False)
hub.move_bucket("me/work", "me/done")
hub.delete_bucket("me/done")
print(hub.sync_bucket("hf://buckets/me/work", "data", quiet=True).summary()["downloads"])
"""


@pytest.fixture
def mock_hub():
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def answer(self):
            requests.append((self.command, self.path))
            bucket = {"id": "me/work", "private": True, "createdAt": "2026-01-01T00:00:00.000Z"}
            found = [] if "/tree" in self.path else {**bucket, "size": 0, "totalFiles": 0}
            self.send_response(200 if self.command == "GET" and "token" not in self.path else 403)
            self.end_headers()
            self.wfile.write(json.dumps(found).encode())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_writes_to_a_bucket_are_held_back_and_reads_go_through(project, mock_hub):
    address, requests = mock_hub
    project.write({"out/last.pt": "weights"})
    variables = dict(HF_ENDPOINT=address, HF_HUB_OFFLINE="0", HF_HUB_DISABLE_TELEMETRY="1")
    assert project.run(SCRIPT, **variables) == "0\n"
    assert all(method == "GET" or path.endswith("/paths-info") for method, path in requests)
    assert any(path.startswith("/api/buckets/me/work/tree") for _, path in requests)
