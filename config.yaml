# This file works as it is: `qualm serve --config config.yaml`. docs/config.md lists every key.
# ${NAME} reads the environment. Inside {...} or [...], write it in quotes.

listen: 127.0.0.1:8080

upstream:
  base_url: https://api.openai.com/v1
  # Without a key here, each client's own is passed on.
  # api_key: ${OPENAI_API_KEY}

# Other upstreams, by model name.
# routes:
#   - {model: "llama*", base_url: "http://localhost:8000/v1"}

# Alternatives to ask for with each token. Most providers allow 5, and more adds little.
top_logprobs: 5

# auth:
#   client_keys: {support-bot: "${SUPPORT_BOT_KEY}"}  # needed beyond loopback once this file holds a key
#   admin_keys: {compliance: "${QUALM_ADMIN_KEY}"}    # opens /console

# A detector turns scores into `risk`, the probability that an answer is made up. The first that matches gives it.
# detectors:
#   - {path: trained/support, model: "gpt-4o-mini*"}  # made by `qualm train`
#   - {path: "builtin:rag"}                           # checks answers against their context; needs the probe extra

# The first rule that fires decides. Shadow mode only records what would have happened.
# policy:
#   mode: shadow
#   rules:
#     - {name: unsure, score: entropy, above: 1.2, action: block}

audit:
  url: sqlite:///qualm.db  # or postgresql://... for replicas
  store_text: none         # or withheld, or all
