upstream:
  base_url: ${QUALM_UPSTREAM}  # each client's own key is passed on
auth:
  admin_keys: {admin: "${QUALM_ADMIN_KEY}"}
audit:
  url: postgresql://qualm@postgres/qualm  # the password comes from PGPASSWORD, which needs no URL escaping
  chain_key: ${QUALM_CHAIN_KEY}
