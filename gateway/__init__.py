"""Stands between OpenAI clients and their upstream, scores each answer, and can withhold it.

`proxy` carries each request, `audit` records it, `probe` runs the reader for it, and `console` shows it. The modules
beside them make a server of those. `cli` holds the commands, with `collect` and `embedded` behind two of them.
"""
