from gateway.section import Section


class ProbeConfig(Section, frozen=True):
    device: str = "auto"
    timeout: float = 5
    context_roles: tuple[str, ...] = ("system", "developer", "user", "tool")
    url: str | None = None
