"""The JSON of the three generating APIs. Each has a `Call` for its request and a `Reading` for its reply. No I/O."""

from gateway.apis.base import Call
from gateway.apis.chat import ChatCall
from gateway.apis.legacy import LegacyCall
from gateway.apis.responses import ResponsesCall

SCORED_ROUTES: dict[str, type[Call]] = {
    "/v1/chat/completions": ChatCall,
    "/v1/completions": LegacyCall,
    "/v1/responses": ResponsesCall,
}
