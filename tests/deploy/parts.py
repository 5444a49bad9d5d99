"""Values that turn every part of the chart on."""

FOR_POLICIES = {
    "image": {"repository": "example.com/shoal", "digest": "sha256:" + "0" * 64},
    "commonLabels": {"team": "platform"},
    "serviceAccountAnnotations": {"owner": "us"},
    "podSecurityContext": {"fsGroup": 0},
    "securityContext": {"privileged": False},
    "networkPolicy": {"enabled": True},
}


def every_part(server="https://127.0.0.1:1", authority=""):
    # So that a machine too busy to renew a Lease in time costs no replica.
    lease = ["--lease", "60s"]
    return {
        "image": {"repository": "example.com/shoal"},
        "listenHost": "$(POD_IP)",
        "mesh": {"enabled": True, "agent": {"args": ["--interval", "1s", "--shutdown", "0s"]}},
        "routing": {
            "controller": {"enabled": True, "apply": True, "args": lease},
            "xds": {"enabled": True, "tlsSecret": "serving", "clientCertificates": True},
        },
        "fleet": {
            "hub": {"enabled": True, "args": [*lease, "--failover-after", "8s"]},
            "agent": {"enabled": True, "args": [*lease, "--heartbeat", "1s"]},
            "dns": {"enabled": True},
            "publicDns": {"enabled": True, "domain": "fleet.example.com"},
        },
        "gateway": {
            "enabled": True,
            "clusters": [{"name": "main", "server": server, "certificateAuthority": authority}],
            "home": "main",
            "tlsSecret": "serving",
        },
    }
