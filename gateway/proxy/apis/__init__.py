"""The JSON of the three generating APIs. Each has a `Call` for its request and a `Reading` for its reply. No I/O."""

from gateway.proxy.apis.base import Call
from gateway.proxy.apis.chat import ChatCall
from gateway.proxy.apis.legacy import LegacyCall
from gateway.proxy.apis.responses import ResponsesCall

SCORED_ROUTES: dict[str, type[Call]] = {
    "/v1/chat/completions": ChatCall,
    "/v1/completions": LegacyCall,
    "/v1/responses": ResponsesCall,
}
