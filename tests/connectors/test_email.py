"""Notifications by email, through Apprise."""

import socketserver
import threading

import pytest

from stream.connectors.factory import open_receiver
from stream.connectors.webhooks.notification import Notification
from stream.connectors.webhooks.receiver import EndpointError

RESPONSES = {
    b"EHLO": b"250-localhost\r\n250 AUTH PLAIN\r\n",
    b"AUTH": b"535 5.7.8 invalid credentials\r\n",
    b"RCPT": b"550 unknown recipient\r\n",
    b"QUIT": b"221 closing\r\n",
}


class RejectingSmtpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 localhost\r\n")
        for line in self.rfile:
            self.wfile.write(RESPONSES.get(line[:4].upper(), b"250 OK\r\n"))


@pytest.mark.parametrize(("credentials", "status"), [("user:password@", 535), ("", 550)])
def test_smtp_rejection_is_a_permanent_error(credentials, status):
    with socketserver.TCPServer(("127.0.0.1", 0), RejectingSmtpHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        query = "smtp=127.0.0.1&from=a@example.org&to=b@example.org&mode=insecure"
        receiver = open_receiver(f"mailto://{credentials}127.0.0.1:{server.server_address[1]}?{query}", {})
        with pytest.raises(EndpointError, match=f"SMTP status {status}"):
            receiver.send([Notification("1", "latency", "web-1", "firing", "spike", "text")])
