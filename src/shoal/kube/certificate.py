"""A server's certificate, which follows its files."""

import ssl

from shoal.errors import InputError
from shoal.kube.pem_files import PemFiles
from shoal.net.listening import load_certificate, server_tls


class Certificate:
    def __init__(
        self, certificate: str, key: str, flags: tuple[str, str] = ("--tls-cert", "--tls-key")
    ) -> None:
        """`flags` are what an error calls the two files."""
        files = dict(zip(flags, (certificate, key), strict=True))
        self._named = " and ".join(f"{flag} {file}" for flag, file in files.items())
        self.context = server_tls()
        self.renew = PemFiles(files, self._load).renew

    def _load(self, certificate: bytes, key: bytes) -> None:
        try:
            load_certificate(self.context, certificate, key)
        except ssl.SSLError:
            raise InputError(
                f"{self._named} are not a PEM certificate and its key, without a password"
            ) from None
