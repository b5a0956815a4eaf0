upstream:
  base_url: https://api.openai.com/v1  # each client's own key is passed on
auth:
  admin_keys: {admin: "${QUALM_ADMIN_KEY}"}
audit:
  url: ${QUALM_AUDIT_URL}
  chain_key: ${QUALM_CHAIN_KEY}
