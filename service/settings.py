"""Settings of `bagrank serve`."""

from typing import Annotated, Literal

import msgspec


class ServeSettings(msgspec.Struct, frozen=True):
    grpc: str = "127.0.0.1:50051"
    """HOST:PORT, or "off". Port 0 takes a free one."""
    http: str = "127.0.0.1:8080"
    api_key: str = ""
    no_auth: bool = False
    """Waives the API key on an address other than loopback."""
    host_names: tuple[str, ...] = ()
    """Names by which HTTP callers reach this server, besides localhost and IP addresses."""
    tls_cert: str = ""
    tls_key: str = ""
    read_only: bool = False
    models: str = ""
    """A folder of exported models to serve in place of the store."""
    text_model: bool = True
    """Whether the text model is loaded at the start, and not by the first call that needs it."""
    max_calls: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 32
    max_call_mib: Annotated[int, msgspec.Meta(ge=1)] = 1024
    """The images of one call. All calls together may hold twice this."""
    download_cache_mib: Annotated[int, msgspec.Meta(ge=0)] = 256
    """The most memory for downloaded files that may be asked for again; 0 keeps none."""
    max_call_seconds: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 600.0
    drain_seconds: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 25.0
    log_format: Literal["auto", "text", "json"] = "auto"
    log_level: Literal["info", "warning", "error"] = "info"

    def __post_init__(self) -> None:
        key = self.api_key.strip()  # a secret that was kept in a file often ends with a line break
        if self.api_key and not (key and key.isascii() and key.isprintable()):
            raise ValueError("`api_key` must be printable ASCII, and not blank")
        msgspec.structs.force_setattr(self, "api_key", key)
