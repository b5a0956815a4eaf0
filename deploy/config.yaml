# The image's config. Mount your own over /etc/qualm/config.yaml.
upstream:
  base_url: https://api.openai.com/v1  # each client's own key is passed on
audit:
  url: sqlite:////data/qualm.db
